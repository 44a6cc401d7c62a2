"""Attention in eager PyTorch. Here q is [B, H, T, D], and k and v are [B, Hkv, S, D]."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from plumbline._backend import Operands
from plumbline._peers.forms import Form, Forms, with_widened
from plumbline._peers.peer_table import Peer

LACKS = ("alibi_slopes",)

_MAX_SCORES = 1 << 29  # elements of a score matrix that a form may hold
_MATMUL_RACE_TOKENS = 16  # with more queries than this, holding all the scores does not pay


def _sdpa(q: Tensor, k: Tensor, v: Tensor, bias: Any, causal: bool, scale: float) -> Tensor:
    grouped = q.shape[1] != k.shape[1]
    return scaled_dot_product_attention(q, k, v, bias, 0, causal, scale=scale, enable_gqa=grouped)


def _sdpa_folded(q: Tensor, k: Tensor, v: Tensor, bias: Any, scale: float) -> Tensor:
    """A group's queries are the rows of one head, so that K and V are read once."""
    rows = q.view(*k.shape[:2], -1, q.shape[3])
    return scaled_dot_product_attention(rows, k, v, bias, scale=scale).reshape(*q.shape[:3], -1)


def _matmul(
    q: Tensor, k: Tensor, v: Tensor, bias: Any, sinks: Any, scale: float, softcap: float
) -> Tensor:
    folded = (*k.shape[:2], -1)
    scores = (q.view(*folded, q.shape[3]) @ k.mT).view(*q.shape[:3], -1).mul_(scale)
    if softcap:
        scores = scores.div_(softcap).tanh_().mul_(softcap)
    if bias is not None:
        scores = scores.add_(bias)
    if sinks is None:
        weights = scores.softmax(-1)
    else:
        logits = torch.cat([scores.float(), sinks.view(-1, 1, 1).expand(*q.shape[:3], 1)], -1)
        weights = logits.softmax(-1)[..., :-1].to(q.dtype)
    out = (weights.reshape(*folded, k.shape[2]) @ v).view(*q.shape[:3], -1)
    return out if bias is None else out.nan_to_num_(0)  # a row that sees no key


def needs_matmul(operands: Operands) -> bool:
    return bool(operands["softcap"] or operands["vanilla"] or "sinks" in operands)


class Inputs:
    def __init__(self, operands: Operands) -> None:
        tokens, slots = operands["q"].shape[1], operands["k"].shape[1]
        self.window: int = operands["window"]
        self.causal: bool = operands["causal"] and tokens > 1
        # No query sees the keys before the first one's window.
        first = max(slots - tokens - self.window + 1, 0) if self.window else 0
        self.q = operands["q"].transpose(1, 2).contiguous()
        self.k, self.v = (_by_head(operands[name][:, first:]) for name in "kv")
        self.mask = operands["mask"][..., first:] if "mask" in operands else None
        self.outputs = [operands["out"].transpose(1, 2)]
        self.window = self.window if tokens > 1 else 0

    def is_plain_causal(self) -> bool:
        """torch aligns its own causal mask top-left, so it serves only a square."""
        square = self.q.shape[2] == self.k.shape[2]
        return self.causal and square and not self.window and self.mask is None

    def bias(self) -> Any:
        """Added to the scores; None if every key is visible."""
        if not (self.causal or self.window) and self.mask is None:
            return None
        tokens, slots = self.q.shape[2], self.k.shape[2]
        hidden = self.q.new_full((1, 1, tokens, slots), -torch.inf)
        bias = hidden.triu(slots - tokens + 1) if self.causal else torch.zeros_like(hidden)
        if self.window:
            bias += hidden.tril(slots - tokens - self.window)
        if self.mask is None:
            return bias
        mask = self.mask[:, :1] if self.mask.stride(1) == 0 else self.mask
        return torch.where(mask, bias, hidden) if mask.dtype == torch.bool else bias + mask


def _by_head(cache: Tensor) -> Tensor:
    """A cache with spare slots already has each head's rows together, and needs no copy."""
    heads = cache.transpose(1, 2)
    return heads if heads[0, 0].is_contiguous() else heads.contiguous()


def _sdpa_form(function: Callable[..., Tensor], inputs: Inputs, scale: float) -> Form:
    causal = inputs.is_plain_causal()
    bias = None if causal else inputs.bias()
    return Form(function, (inputs.q, inputs.k, inputs.v, bias, causal, scale), inputs.outputs)


def forms(operands: Operands) -> Forms:
    inputs, scale = Inputs(operands), operands["scale"]
    q, k, v = inputs.q, inputs.k, inputs.v
    group = q.shape[1] // k.shape[1]

    def folded() -> Form:
        bias = inputs.bias()
        rows = None if bias is None else bias.repeat(1, 1, group, 1)
        return Form(_sdpa_folded, (q, k, v, rows, scale), inputs.outputs)

    def matmul() -> Form:
        extras = (operands.get("sinks"), scale, operands["softcap"])
        return Form(_matmul, (q, k, v, inputs.bias(), *extras), inputs.outputs)

    found: Forms = {}
    if not needs_matmul(operands):
        if group > 1 and inputs.mask is None and not inputs.is_plain_causal():
            found["sdpa_folded"] = folded
        found["sdpa"] = functools.partial(_sdpa_form, _sdpa, inputs, scale)
    if needs_matmul(operands) or q.shape[2] <= _MATMUL_RACE_TOKENS:
        found["matmul_folded"] = matmul
    return with_widened(found, q)


def pinned_form(name: str, operands: Operands) -> Form:
    """torch raises, and does not fall back, if the pinned kernel cannot run."""
    kernel = {"cudnn": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION}.get(name)

    def pinned(*arguments: Any) -> Tensor:
        with sdpa_kernel(kernel):
            return _sdpa(*arguments)

    return _sdpa_form(_sdpa if kernel is None else pinned, Inputs(operands), operands["scale"])


def refusal(peer: Peer, dtype: str, shapes: Operands, in_use: list[str]) -> str | None:
    if needs_matmul(shapes):
        if peer.pinned:
            return "SDPA has no soft-cap, sinks or vanilla form"
        if math.prod(shapes["q"][:3]) * shapes["k"][1] > _MAX_SCORES:
            return "its score matrix would be too large"
    return sdpa_refusal(peer, dtype, shapes, in_use)


def sdpa_refusal(peer: Peer, dtype: str, shapes: Operands, in_use: list[str]) -> str | None:
    if peer.pinned in ("cudnn", "flash") and dtype == "fp32":
        return "it takes only fp16 and bf16"
    if peer.pinned == "flash":
        tokens, slots = shapes["q"][1], shapes["k"][1]
        if in_use or (shapes["causal"] and tokens not in (1, slots)):
            return "flash SDPA takes no mask"
    return None
