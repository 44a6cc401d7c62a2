"""Records Gemma 4's assistant as it drafts from its target's cache."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from plumbline._errors import InputError
from plumbline._files import replacing
from plumbline._recorder import record

TITLE = "Gemma 4's assistant"
MODEL_TYPES = ("gemma4_assistant", "gemma4_unified_assistant")
_TARGET_TYPES = ("gemma4_text", "gemma4_unified_text")
_OWN_NAMES = r"pre_projection|post_projection|masked_embedding(\.centroids)?"


def _draft(model: Any, assistant: Any, ids: Any, mask: Any, steps: int) -> list[dict[str, Any]]:
    """Drafts as transformers' candidate generator does. Returns each step's inputs."""
    import torch

    positions = (mask.cumsum(1) - 1).clamp(min=0)
    target = model(
        input_ids=ids,
        attention_mask=mask,
        position_ids=positions,
        logits_to_keep=1,
        output_hidden_states=True,
        return_shared_kv_states=True,
    )
    given = [{"input_ids": ids, "attention_mask": mask, "position_ids": positions}]
    for layer_type, pair in target.shared_kv_states.items():
        for part, heads in zip("kv", pair, strict=True):
            given[0][f"shared_kv.{layer_type}.{part}"] = heads.transpose(1, 2).flatten(2)

    logits, hidden = target.logits[:, -1:], target.hidden_states[-1][:, -1:]
    for _ in range(steps):
        token = logits.argmax(-1)
        joined = torch.cat([model.get_input_embeddings()(token), hidden], dim=-1)
        given.append({"input_ids": token, "inputs_embeds": joined})
        drafted = assistant(
            inputs_embeds=joined,
            attention_mask=mask,
            position_ids=positions[:, -1:] + 1,
            shared_kv_states=dict(target.shared_kv_states),
        )
        logits, hidden = drafted.logits, drafted.last_hidden_state
    return given


def export_drafts(
    model: Any,
    assistant: Any,
    ids: Any,
    mask: Any,
    out: str | os.PathLike[str],
    steps: int,
    options: dict[str, Any],
) -> None:
    """Step 0 holds the prompt and the target's cache, and each later step is a draft.

    `options` are the recorder's.
    """
    import h5py

    config = model.config.get_text_config()
    if (
        config.model_type not in _TARGET_TYPES
        or config.hidden_size != assistant.backbone_hidden_size
    ):
        raise InputError("the assistant was not made for this model")

    with replacing(Path(out)) as partial:
        options["names"] += f"|{_OWN_NAMES}"
        with record(assistant, partial, **options):
            given = _draft(model, assistant, ids, mask, steps)
        with h5py.File(partial, "r+", libver=("v110", "v110")) as file:
            for step in reversed(range(steps)):
                file.move(f"steps/{step}", f"steps/{step + 1}")
            for step, tensors in enumerate(given):
                group = file.require_group(f"steps/{step}")
                group.pop("logits", None)  # its config may have a soft-cap, but it applies none
                for name, tensor in tensors.items():
                    group.pop(name, None)
                    values = tensor.float() if tensor.is_floating_point() else tensor.int()
                    group[name] = values.cpu().numpy()
