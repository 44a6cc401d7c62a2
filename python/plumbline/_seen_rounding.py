"""The rounding points that a PyTorch run shows by its own state."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch


def autocast_points() -> set[str]:
    import torch

    points = {torch.float16: "autocast_fp16", torch.bfloat16: "autocast_bf16"}
    devices = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
    return {points[dtype] for dtype in map(torch.get_autocast_dtype, devices) if dtype in points}


def quantiser_points(module: torch.nn.Module) -> set[str]:
    """Of weights that torchao has quantised to int8."""
    import torch

    points = set()
    for weight in module.parameters():
        if getattr(getattr(weight, "qdata", None), "dtype", None) == torch.int8:
            points.add("weight_int8")
            if getattr(weight, "act_quant_kwargs", None) is not None:
                points.add("input_int8_full")
    return points
