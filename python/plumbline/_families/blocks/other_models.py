"""Runs a transformers model that has no built-in family: an encoder, a decoder or both."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from plumbline._errors import InputError
from plumbline._families.blocks.stepping import carried, taken_by

_AUDIO_SAMPLES = 16_000


def _random_shape(config: Any, name: str) -> tuple[int, ...]:
    if name == "pixel_values":
        vision = getattr(config, "vision_config", config)
        size = getattr(vision, "image_size", 224)
        sides = tuple(size) if isinstance(size, tuple | list) else (size, size)
        frames = (vision.num_frames,) if hasattr(vision, "num_frames") else ()
        return (*frames, getattr(vision, "num_channels", 3), *sides)
    if name == "input_features" and hasattr(config, "max_source_positions"):
        if hasattr(config, "num_mel_bins"):
            return (config.num_mel_bins, 2 * config.max_source_positions)
        return (100, config.input_feat_per_channel * config.input_channels)
    if name == "input_values" and hasattr(config, "num_mel_bins"):
        return (config.max_length, config.num_mel_bins)
    if name == "input_values":
        return (_AUDIO_SAMPLES,)
    raise InputError(f"'{config.model_type}' takes {name}: give its inputs with --inputs")


def takes_text(model: Any) -> bool:
    return bool(model.main_input_name == "input_ids")


def _first_inputs(model: Any, ids: Any, mask: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """An image or a sound that is not given is seeded noise."""
    import torch

    inputs = {name: torch.as_tensor(value) for name, value in given.items()}
    if ids is not None:
        prefix = "" if taken_by(model, {"input_ids": ids}) else "decoder_"
        inputs = (
            taken_by(model, {f"{prefix}input_ids": ids, f"{prefix}attention_mask": mask}) | inputs
        )
    wanted = [model.main_input_name]
    if not model.can_generate():  # a model of two towers needs both
        wanted += taken_by(model, {"pixel_values": None})
    for name in wanted if not given else []:
        if name not in inputs:
            shape = (1 if ids is None else len(ids), *_random_shape(model.config, name))
            inputs[name] = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    return {
        name: value.to(model.device, model.dtype if value.is_floating_point() else None)
        for name, value in inputs.items()
    }


def _start_tokens(model: Any, inputs: dict[str, Any]) -> Any:
    import torch

    holders = (model.config, getattr(model, "generation_config", None))
    starts = (getattr(holder, "decoder_start_token_id", None) for holder in holders)
    start = next((token for token in starts if token is not None), 0)
    first = next(iter(inputs.values()))
    return torch.full((len(first), 1), start, device=first.device)


def run_steps(model: Any, ids: Any, mask: Any, given: Mapping[str, Any], steps: int) -> None:
    """One call, and then `steps` greedy ones that go on from it."""
    import torch

    inputs = _first_inputs(model, ids, mask, given)
    two_stacks = model.config.is_encoder_decoder and bool(taken_by(model, {"decoder_input_ids": 0}))
    prefix = "decoder_" if two_stacks else ""
    if two_stacks and "decoder_input_ids" not in inputs:
        inputs["decoder_input_ids"] = _start_tokens(model, inputs)
    if steps and not model.can_generate():
        raise InputError(f"{type(model).__name__} does not generate, so it has no decode steps")
    caching = taken_by(model, {"use_cache": True}) if model.can_generate() else {}
    tokens = inputs.get(f"{prefix}input_ids")
    output = model(**inputs, **caching)
    if two_stacks and steps:
        from transformers.modeling_outputs import BaseModelOutput

        inputs.pop(model.main_input_name)
        inputs["encoder_outputs"] = BaseModelOutput(output.encoder_last_hidden_state)
    for _ in range(steps):
        token = output.logits[:, -1:].argmax(-1)
        tokens = torch.cat([tokens, token], 1)
        state = carried(model, output)
        if state and not two_stacks:  # an image is in the cache by now
            inputs = {name: x for name, x in inputs.items() if name == "attention_mask"}
        inputs[f"{prefix}input_ids"] = token if state else tokens
        if (name := f"{prefix}attention_mask") in inputs:
            inputs[name] = torch.cat([inputs[name], torch.ones_like(token)], 1)
            if "cache_params" in state:  # there it masks the new tokens alone
                del inputs[name]
        output = model(**inputs, **caching, **state)
