"""Fused ATen ops as the steps that an honest kernel may round.

torch's own decompositions serve for the rest. Of these it has none, or one that rounds less.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


def _for_each_query_head(q: Tensor, x: Tensor) -> Tensor:
    return x if x.shape[1] == q.shape[1] else x.repeat_interleave(q.shape[1] // x.shape[1], 1)


def _scores(q: Tensor, k: Tensor, causal: bool, mask: Tensor | None, scale: float) -> Tensor:
    scores = q @ _for_each_query_head(q, k).mT * scale
    if causal:
        visible = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
        scores = scores.masked_fill(~visible, -torch.inf)
    return scores if mask is None else scores + mask


def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    _dropout: float = 0,
    is_causal: bool = False,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    scores = _scores(q, k, is_causal, attn_mask, scale).float()
    top = scores.amax(-1, keepdim=True)
    empty = top.isneginf()
    weights = (scores - top.masked_fill(empty, 0)).exp()
    total = weights.sum(-1, keepdim=True).masked_fill(empty, 1)
    out = (weights / total).to(q.dtype) @ _for_each_query_head(q, v)
    # In the layout of the real op, on which a later view() may rely.
    return out.transpose(1, 2).contiguous().transpose(1, 2), (top + total.log()).squeeze(-1)


def _attention_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    _dropout: float,
    is_causal: bool,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    lse = lse.masked_fill(lse.isneginf(), 0).unsqueeze(-1)
    weights = (_scores(q, k, is_causal, attn_mask, scale).float() - lse).exp().to(q.dtype)
    mean = (dout.float() * out.float()).sum(-1, keepdim=True)
    dweights = (dout @ _for_each_query_head(q, v).mT).float()
    dscores = (weights * (dweights - mean)).to(q.dtype) * scale
    dk, dv = (
        each.unflatten(1, (k.shape[1], -1)).sum(2) for each in (dscores.mT @ q, weights.mT @ dout)
    )
    return dscores @ _for_each_query_head(q, k), dk, dv


def _grouped_product(a: Tensor, b: Tensor, offs: Tensor | None = None, *rest: Any) -> Any:
    if offs is None or (a.ndim, b.ndim) != (2, 3) or any(each is not None for each in rest):
        return NotImplemented
    ends = [0, *offs.tolist()]
    parts = [a[first:end] @ b[i] for i, (first, end) in enumerate(itertools.pairwise(ends))]
    return torch.cat([*parts, a.new_zeros(len(a) - ends[-1], b.shape[2])])


def _scaled_product(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    _scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    _fast: bool = False,
) -> Tensor:
    product = aten.mm(a.float(), b.float()) * scale_a * scale_b
    return (product if bias is None else product + bias).to(out_dtype or a.dtype)


def _deviation_and_mean(x: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(x.float(), *args, **kwargs)
    return variance.sqrt().to(x.dtype), mean.to(x.dtype)


def _log_softmax(x: Tensor, dim: int, _to_float: bool) -> Any:
    """torch rounds the sum and its logarithm to the dtype, which matters for a sum near 1."""
    shifted = x.float() - x.amax(dim, keepdim=True) if x.numel() else x
    return (shifted - shifted.exp().sum(dim, keepdim=True).to(x.dtype).log()).to(x.dtype)


def _batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, ...]:
    """torch rounds a batch's statistics to the dtype."""
    mean, variance = running_mean, running_variance
    if training or mean is None or variance is None:
        variance, mean = torch.var_mean(x, [0, *range(2, x.ndim)], correction=0)
        if running_mean is not None and running_variance is not None:
            count = x.numel() // x.shape[1]
            running_mean.lerp_(mean.to(running_mean.dtype), momentum)
            running_variance.lerp_(
                (variance * count / (count - 1)).to(running_mean.dtype), momentum
            )
    scale = (variance + eps).rsqrt()
    channels = (-1, *[1] * (x.ndim - 2))
    factor = (scale.float() if weight is None else scale.float() * weight).view(channels)
    y = x * factor - mean.view(channels) * factor  # as the folded form that kernels use
    return (y if bias is None else y + bias.view(channels)).to(x.dtype), mean.clone(), scale


COMPOSITES: dict[str, Callable[..., Any]] = {
    "_scaled_dot_product_flash_attention_for_cpu": _attention,
    "_scaled_dot_product_flash_attention_for_cpu_backward": _attention_backward,
    "_log_softmax": _log_softmax,
    "native_batch_norm": _batch_norm,
    "_grouped_mm": _grouped_product,
    "_scaled_mm": _scaled_product,
    "std": lambda *args, **kwargs: _deviation_and_mean(*args, **kwargs)[0],
    "std_mean": _deviation_and_mean,
}
