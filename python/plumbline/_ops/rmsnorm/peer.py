from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from plumbline._backend import Operands
from plumbline._peers.forms import Forms, dense_form


def _built_in_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return functional.rms_norm(x, weight.shape, weight, eps)


def _norm_in_place(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    wide = x.float()
    scale = torch.linalg.vector_norm(wide, dim=-1, keepdim=True)
    scale = scale.square_().div_(x.shape[-1]).add_(eps).rsqrt_()
    return (x * scale if wide is x else wide.mul_(scale).to(x.dtype)).mul_(weight)


def _rmsnorm(norm: Callable[..., Tensor], x: Tensor, residual: Any, *rest: Any) -> Any:
    if residual is None:
        return norm(x, *rest)
    total = x + residual
    return norm(total, *rest), total


def forms(operands: Operands) -> Forms:
    inputs = [operands["x"], operands.get("residual"), operands["weight"], operands["eps"]]
    outputs = [operands[name] for name in ("out", "sum") if name in operands]
    return {
        name: dense_form(_rmsnorm, [norm, *inputs], outputs)
        for name, norm in (("rms_norm", _built_in_norm), ("vector_norm", _norm_in_place))
    }
