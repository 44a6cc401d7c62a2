"""The training step whose gradients the exporter records."""

from __future__ import annotations

from typing import Any

from plumbline._errors import InputError
from plumbline._families.blocks.loss import IGNORED


def backward_rounding(model: Any) -> str | None:
    """On the CPU, SDPA's backward pass keeps its running sums in the model's dtype."""
    sdpa = model.config.get_text_config()._attn_implementation == "sdpa"
    narrow = model.dtype.itemsize == 2
    return "eager+partial_sums" if sdpa and narrow and model.device.type == "cpu" else None


def run_backward(model: Any, ids: Any, mask: Any, positions: Any) -> None:
    """Differentiates the next-token loss, and leaves the parameters' own `.grad` alone.

    The loss is a sum and not a mean, which keeps the gradients clear of fp16's underflow.
    """
    import torch

    weights = [weight for weight in model.parameters() if weight.requires_grad]
    if not weights:
        raise InputError("gradients need a model with a parameter that requires them")
    if ids.shape[1] < 2:
        raise InputError("gradients need a prompt of at least two tokens")
    labels = ids.masked_fill(mask.roll(1, 1) == 0, IGNORED)
    with torch.enable_grad():
        inputs = {"input_ids": ids, "position_ids": positions, "attention_mask": mask}
        mean = model(**inputs, labels=labels, use_cache=False).loss
        loss = mean * (labels[:, 1:] != IGNORED).sum()
        torch.autograd.grad(loss, weights, allow_unused=True)
