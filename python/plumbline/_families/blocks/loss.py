"""The loss that a transformers decoder computes from its `labels`."""

from __future__ import annotations

from typing import Any

from plumbline._families.blocks.decoder import BUILT_IN_TYPES, model_type

IGNORED = -100


def loss_terms(model: Any, given: dict[str, Any]) -> tuple[Any, Any] | None:
    """Each token's target, and what the sum of their losses is divided by."""
    import torch

    labels: Any = given.get("labels")
    if model_type(model) not in BUILT_IN_TYPES or getattr(labels, "ndim", 0) != 2:
        return None
    if model.config.is_encoder_decoder or not model.can_generate():
        return None
    targets = given.get("shift_labels")
    if targets is None:
        targets = torch.nn.functional.pad(labels[:, 1:], (0, 1), value=IGNORED)
    count = given.get("num_items_in_batch")
    return targets, (targets != IGNORED).sum() if count is None else count
