"""Ops whose result jumps: comparisons, rounding to integers or to fp8, and choosing the best.

The exact run keeps what each of them was given. A member that looks for jumps decides on its own
error there, amplified, so it crosses each tie that an honest kernel might. Only the decision sees
the amplified value, so the rest of the budget stays as tight as it was.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from plumbline._simulated.run import Run
from plumbline._simulated.wide import (
    each_tensor,
    is_inexact,
    named_arguments,
    nominal_dtype,
    op_name,
    wrapped,
)

STEPWISE = """
    eq ne lt le gt ge round floor ceil trunc frac sign sgn signbit floor_divide remainder fmod
    bucketize searchsorted histc bincount"""

_AMPLIFICATION = 4
_CHOOSING = ("topk", "sort", "argmax", "argmin", "kthvalue", "max", "min", "median")


@dataclass
class Decision:
    exact: Tensor
    # Of a choice: what the exact run chose along `dim`, and the members' largest error in a score.
    indices: Tensor | None = None
    dim: int = 0
    ordered: bool = True
    error: Tensor | None = None


def _as_decided(run: Run, name: str, x: Tensor) -> tuple[Tensor, Decision | None]:
    """Runs may take different branches, so a decision is known by its op, shape and turn."""
    kind = (name, x.shape)
    run.decided[kind] += 1
    key = (*kind, run.decided[kind])
    if run.rounder is None:
        run.decisions[key] = Decision(x.clone())
    decision = run.decisions.get(key)
    if run.jumps and decision is not None:
        x = x + (_AMPLIFICATION - 1) * (x - decision.exact).nan_to_num(0, 0, 0)
    return x, decision


def stepwise(run: Run, func: Any, args: Any, kwargs: Any) -> Any:
    def decided(tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point() or run.is_stored(tensor):
            return run.widened(tensor)
        return _as_decided(run, op_name(func), run.widened(tensor))[0]

    dtype = nominal_dtype(args, kwargs)
    if not kwargs and len(args) == 2 and type(args[1]) is float and dtype.itemsize > 1:
        args = (args[0], float(torch.tensor(args[1], dtype=dtype)))  # as torch compares
    return wrapped(run.compute(func, each_tensor(decided, args), kwargs)[0], dtype)


def exactly_rounded(run: Run, tensor: Tensor, dtype: torch.dtype) -> Tensor:
    x = run.widened(tensor)
    if is_inexact(x.dtype) and not run.is_stored(tensor):
        x, _ = _as_decided(run, str(dtype), x)
    return x.to(dtype).double()


def chooses(func: Any) -> bool:
    return op_name(func) in _CHOOSING and any(a.name == "dim" for a in func._schema.arguments)


def choose(run: Run, func: Any, args: Any, kwargs: Any) -> Any:
    x = run.widened(args[0])
    if not x.is_floating_point() or x.numel() <= 1:
        return wrapped(*run.compute(func, args, kwargs))
    named = named_arguments(func, args, kwargs)
    scores, decision = _as_decided(run, op_name(func), x)
    if run.jumps and run.rounder:  # equal scores may come in any order
        jitter = run.rounder.draws(x.shape)
        scores = scores + jitter * (scores.abs().nan_to_num(0, 0, 0) * 1e-12 + 1e-100)
    results = func(scores, *args[1:], **kwargs)
    indices = results if isinstance(results, Tensor) else results[1]

    dim = named["dim"]
    along = x.flatten() if dim is None else x
    chosen = indices.flatten() if dim is None else indices
    chosen = chosen if chosen.ndim == along.ndim else chosen.unsqueeze(dim)
    if decision is not None and run.rounder is None:
        decision.indices, decision.dim = chosen.clone(), dim or 0
        decision.ordered = named.get("sorted", True)
    elif decision is not None:
        error = (x - decision.exact).abs().nan_to_num(0, 0, 0)
        decision.error = error if decision.error is None else decision.error.maximum(error)
    if isinstance(results, Tensor):
        return indices
    return wrapped(along.gather(dim, chosen).view(indices.shape), args[0].dtype), indices
