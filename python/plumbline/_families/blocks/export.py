"""Runs a Hugging Face model and records the tensors that `verify` judges."""

from __future__ import annotations

import inspect
import os
from collections.abc import Mapping, Sequence
from typing import Any

from plumbline._errors import InputError, describe, require
from plumbline._families.blocks import decoder
from plumbline._families.blocks.loading import from_pretrained, load_model
from plumbline._families.blocks.other_models import run_steps, takes_text
from plumbline._files import model_files, refuse_overwrites
from plumbline._gradients import backward_rounding, run_backward
from plumbline._modules import modules
from plumbline._recorder import record

MAX_TOKENS = 1 << 24  # in a dump: batch times length
_MAX_POSITION = (1 << 31) - 1
_MAX_DRAFT_STEPS = 64

_ASSISTANTS = list(modules("_families", "drafts").values())
ASSISTANT_TITLES = " or ".join(family.TITLE for family in _ASSISTANTS)
_ASSISTANT_TYPES = {kind: family for family in _ASSISTANTS for kind in family.MODEL_TYPES}
_MEDIA_TOKENS = ("image_token_id", "video_token_id", "audio_token_id")


def _media_tokens(model: Any) -> list[int]:
    tokens = (getattr(model.config, key, None) for key in _MEDIA_TOKENS)
    return [token for token in tokens if token is not None]


def _token_ids(model: Any, prompts: Sequence[str | Sequence[int]]) -> list[list[int]]:
    from transformers import AutoTokenizer

    if any(isinstance(prompt, str) for prompt in prompts):
        tokenizer = from_pretrained(AutoTokenizer, model.name_or_path)
        prompts = [tokenizer(p)["input_ids"] if isinstance(p, str) else p for p in prompts]
    sequences = [[int(token) for token in prompt] for prompt in prompts]
    if not sequences:
        raise InputError("export needs --prompt, --prompt-file or --tokens")
    if not all(sequences):
        raise InputError("every prompt needs at least one token")
    text = model.config.get_text_config()
    vocabulary = getattr(text, "vocab_size", None) or model.get_input_embeddings().num_embeddings
    media = _media_tokens(model)
    for sequence in sequences:
        for token in sequence:
            if not 0 <= token < vocabulary:
                raise InputError(f"token {token} is outside the vocabulary of {vocabulary}")
            if token in media:
                raise InputError(f"token {token} needs a vision or audio tower, and so `inputs`")
    return sequences


def _padded(model: Any, sequences: list[list[int]], steps: int = 0) -> tuple[Any, Any]:
    """The ids and the mask of a left-padded batch, with room for `steps` more tokens."""
    import torch

    length = max(map(len, sequences))
    ids = torch.zeros(len(sequences), length + steps, dtype=torch.long)
    mask = torch.ones_like(ids)
    for row, sequence in enumerate(sequences):
        ids[row, length - len(sequence) : length] = torch.tensor(sequence)
        mask[row, : length - len(sequence)] = 0
    return ids.to(model.device), mask.to(model.device)


def _positions(mask: Any, start: int) -> Any:
    return (mask.cumsum(1) - 1).clamp(min=0) + start


def _run(model: Any, sequences: list[list[int]], chunk: int, steps: int, start: int) -> None:
    import torch
    from transformers import DynamicCache

    length = max(map(len, sequences))
    ids, mask = _padded(model, sequences, steps)
    positions = _positions(mask, start)

    # transformers renamed this argument.
    renamed = "cache" in inspect.signature(model.forward).parameters
    cache = {"cache" if renamed else "past_key_values": DynamicCache(config=model.config)}
    begin = 0
    for end in [*range(chunk, length, chunk), *range(length, length + steps + 1)]:
        logits = model(
            input_ids=ids[:, begin:end],
            position_ids=positions[:, begin:end],
            attention_mask=mask[:, :end],
            use_cache=True,
            **cache,
        ).logits
        if length <= end < length + steps:
            scores = logits[:, -1].clone()
            scores[:, [t for t in _media_tokens(model) if t < scores.shape[1]]] = -torch.inf
            ids[:, end] = scores.argmax(-1)
        begin = end


def export(
    model: Any,
    prompts: str | Sequence[str | Sequence[int]],
    out: str | os.PathLike[str],
    *,
    decode_steps: int = 0,
    prefill_chunk: int | None = None,
    start_position: int = 0,
    dtype: str | None = None,
    attention: str | None = None,
    device: str | None = None,
    compress: bool = False,
    assistant: Any = None,
    draft_steps: int = 3,
    gradients: bool = False,
    inputs: Mapping[str, Any] | None = None,
) -> None:
    """Writes a dump of the prefill and of `decode_steps` greedy steps.

    `model` is a hub name, a folder, or a loaded transformers model, which runs as it is, patches
    included. Each prompt is text or token ids; several make a left-padded batch. `dtype` (by
    default the checkpoint's), `attention` (by default "eager") and `device` say how to load it.
    `gradients` adds those of the prompts' next-token loss.

    `inputs` are more keywords for the first call, such as a processor's result.
    Without them, a model of images or sound gets seeded noise.

    With the model's own `assistant`, given like the model, the dump is of its `draft_steps` drafts.
    """
    require("torch", "transformers", "h5py")
    import torch

    refuse_overwrites([out], [*model_files(model), *model_files(assistant)])
    chunk = MAX_TOKENS if prefill_chunk is None else prefill_chunk
    if chunk < 1 or decode_steps < 0:
        raise InputError("the prefill chunk must be positive, and the decode steps not negative")
    if gradients and (decode_steps or prefill_chunk or assistant is not None):
        raise InputError("gradients are of one step, with no decode steps, chunks or assistant")
    if not 0 <= start_position <= _MAX_POSITION - MAX_TOKENS:
        raise InputError(f"the start position must be from 0 to {_MAX_POSITION - MAX_TOKENS}")
    if assistant is not None and (decode_steps or prefill_chunk or start_position):
        raise InputError("an assistant's dump takes no decode steps, chunks or start position")
    if not 1 <= draft_steps <= _MAX_DRAFT_STEPS:
        raise InputError(f"the draft steps must be from 1 to {_MAX_DRAFT_STEPS}")
    if isinstance(model, str | os.PathLike):
        model = load_model(os.fspath(model), dtype, attention or "eager", device or "cpu")
    elif dtype or attention or device:
        raise InputError("a loaded model keeps its own dtype, attention and device")

    if model.config.model_type in _ASSISTANT_TYPES:
        raise InputError("the model is an assistant: give it to --assistant, its target to --model")

    prompts = [prompts] if isinstance(prompts, str) else prompts
    sequences = (
        _token_ids(model, prompts) if prompts or (takes_text(model) and not inputs) else [[]]
    )
    if len(sequences) * (max(map(len, sequences)) + decode_steps) > MAX_TOKENS:
        raise InputError(f"a dump holds at most {MAX_TOKENS} tokens")
    producer = decoder.producer(model)
    built_in = model.config.model_type in decoder.BUILT_IN_TYPES
    built_in &= not model.config.is_encoder_decoder
    built_in &= model.can_generate() and not hasattr(model, "peft_config") and not inputs
    if assistant is not None or gradients or prefill_chunk or start_position:
        if model.config.is_encoder_decoder or not (takes_text(model) and model.can_generate()):
            raise InputError("chunks, a start position, an assistant and gradients need a decoder")
    elif not built_in:
        ids, mask = _padded(model, sequences) if prompts else (None, None)
        with torch.no_grad(), record(model, out, producer=producer, compress=compress):
            try:
                run_steps(model, ids, mask, inputs or {}, decode_steps)
            except (RuntimeError, ValueError, TypeError, IndexError, AttributeError) as error:
                raise InputError(f"the model fails on these inputs: {describe(error)}") from error
        return
    if inputs:
        raise InputError("this export takes prompts, and no other inputs")
    if isinstance(assistant, str | os.PathLike):
        like = (str(model.dtype), attention or "eager", str(model.device))
        assistant = load_model(os.fspath(assistant), *like)
    options: dict[str, Any] = {
        "names": decoder.STANDARD_NAMES if built_in else ".*",
        "producer": producer,
        "compress": compress,
    }
    if assistant is not None:
        if (family := _ASSISTANT_TYPES.get(assistant.config.model_type)) is None:
            raise InputError(
                f"only {ASSISTANT_TITLES} is exported with its target; export this alone"
            )
        with torch.no_grad():
            family.export_drafts(
                model, assistant, *_padded(model, sequences), out, draft_steps, options
            )
    elif gradients:
        ids, mask = _padded(model, sequences)
        options |= {"gradients": ".*", "rounding": backward_rounding(model)}
        with record(model, out, **options, _rename=decoder.text_path):
            run_backward(model, ids, mask, _positions(mask, start_position))
    else:
        with torch.no_grad(), record(model, out, **options, _rename=decoder.text_path):
            _run(model, sequences, chunk, decode_steps, start_position)
