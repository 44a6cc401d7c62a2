"""Ops that normalise rows, in far fewer passes than their decompositions take.

After a product, a softmax may be attention's. A flash kernel's backward pass recomputes that from
its log-sum-exp, and takes the row's mean gradient from the rounded output. Neither then cancels as
it does in the reference, and both are honest.
"""

from __future__ import annotations

import math
from typing import Any

import torch

from plumbline._simulated.precision import TF32, Noise, U, format_of
from plumbline._simulated.run import Handler, Run
from plumbline._simulated.wide import Wide


def _score_error(run: Run) -> float:
    """Relative: that of a sum over a head's channels, in fp32 or of truncated operands."""
    return 2 * TF32[0] if run.precision.tf32 and not run.precision.narrow else 6 * U


def _layer_norm(run: Run, func: Any, args: Any, kwargs: Any) -> Any:
    x, shape, weight, bias, eps = args
    y, mean, scale = func(run.widened(x), shape, None, None, eps)
    run.flops += 5 * y.numel()
    if run.rounder:
        count, fp32 = math.prod(shape), format_of(torch.float32)
        deviation, offset = math.sqrt(count / 3), (mean * scale).square()
        shift = run.rounder.disturb(
            mean.clone(), fp32, Noise(deviation, by_terms=deviation), 1 / (scale.square() * count)
        )
        factor = run.rounder.disturb(
            scale.clone(), fp32, Noise(1 + deviation / 2, by_terms=1), offset * scale.square()
        )
        torch.addcmul((mean - shift) * scale, y, factor / scale, out=y)
        mean, scale = shift, factor
    y = Wide(run.rounded(y, x.dtype, Noise(relative=1)), x.dtype)
    with run.inside(func):
        y = y if weight is None else y * weight
        y = (y if bias is None else y + bias).to(x.dtype)
    return y, Wide(mean, torch.float32), Wide(scale, torch.float32)


def _softmax(run: Run, func: Any, args: Any, _kwargs: Any) -> Any:
    x, dim, to_float = args
    scores, dtype = run.widened(x), torch.float32 if to_float else x.dtype
    y = func(scores, dim, False)
    run.flops += 5 * y.numel()
    if run.rounder and y.ndim and y.numel():
        top = scores.amax(dim, keepdim=True).nan_to_num(0, 0, 0).clamp(-1e4, 1e4)
        recomputed = _score_error(run) / U if run.has_products and x.requires_grad else 0
        variance = y.size(dim) / 3 + (top * recomputed).square()
        y *= 1 + U * variance.sqrt() * run.rounder.draws(top.shape)
    return Wide(run.rounded(y, dtype, Noise(relative=2, by_exponent=0.6)), dtype)


def _softmax_backward(run: Run, func: Any, args: Any, _kwargs: Any) -> Any:
    dy, y, dim, dtype = args
    with run.inside(func):
        dy, y = dy.float(), y.float()
        mean = (dy * y).sum(dim, keepdim=True)
    if run.rounder and run.has_products and y.ndim > 1:
        narrow = run.precision.narrow
        error = format_of(narrow)[0] / 2 if narrow else _score_error(run)
        squares = run.widened(dy).square()
        own = (squares * run.widened(y)).sum(dim, keepdim=True)
        size = (own + squares.mean((-2, -1), keepdim=True)).sqrt()
        mean.exact += error * size * run.rounder.draws(size.shape)
    with run.inside(func):
        return (y * (dy - mean)).to(dtype)


HANDLERS: tuple[tuple[str, Handler], ...] = (
    ("native_layer_norm", _layer_norm),
    ("_softmax", _softmax),
    ("_softmax_backward_data", _softmax_backward),
)
