"""Every op but attention, in eager PyTorch."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from plumbline._backend import Operands
from plumbline._peers.forms import Form, Forms, with_widened


def _form(function: Callable[..., Any], arguments: list[Any], outputs: list[Tensor]) -> Form:
    dense = [a.contiguous() if torch.is_tensor(a) else a for a in arguments]
    return Form(function, dense, outputs)


def angles(positions: Tensor, inv_freq: Tensor) -> Tensor:
    return positions[..., None].float() * inv_freq


def _rotate_half(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """As transformers writes it; the tables are a whole head wide."""
    low, high = x.chunk(2, -1)
    return x * cos + torch.cat([-high, low], -1) * sin


def _rotate_in_place(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    half = x.shape[-1] // 2
    out = x * cos
    out[..., :half].addcmul_(x[..., half:], sin[..., :half], value=-1)
    out[..., half:].addcmul_(x[..., :half], sin[..., half:])
    return out


def _rotate_complex(x: Tensor, turns: Tensor, _: None) -> Tensor:
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns).flatten(-2).to(x.dtype)


def _append(k: Tensor, v: Tensor, k_cache: Tensor, v_cache: Tensor, *slots: Tensor) -> None:
    k_cache.index_put_(slots, k)
    v_cache.index_put_(slots, v)


def _append_arguments(operands: Operands) -> list[Tensor]:
    offsets = operands["cache_offsets"].long()[:, None]
    batch, tokens = (torch.arange(n, device=offsets.device) for n in operands["k"].shape[:2])
    caches = [operands["k_out"], operands["v_out"]]
    return [operands["v"].contiguous(), *caches, batch[:, None], offsets + tokens]


def _rope(rotate: Callable[..., Tensor], cos: Any, sin: Any, q: Tensor, *rest: Tensor) -> Any:
    if len(rest) <= 1:
        return [rotate(x, cos, sin) for x in (q, *rest)]
    _append(rotate(rest[0], cos, sin), *rest[1:])
    return rotate(q, cos, sin)


def rope(operands: Operands) -> Forms:
    """The tables of cosines and sines are made outside the timed call, as engines keep them."""
    names = [name for name in "qk" if name in operands]
    inputs = [operands[name].contiguous() for name in names]
    outputs = [operands[f"{name}_out"] for name in names]
    if "cache_offsets" in operands:
        inputs += _append_arguments(operands)
        outputs.pop()
    angle = angles(operands["positions"], operands["inv_freq"])[:, :, None]
    turns = torch.polar(torch.full_like(angle, operands["amplitude"]), angle)
    if operands["interleaved"]:
        return {"complex": lambda: Form(_rope, [_rotate_complex, turns, None, *inputs], outputs)}
    tables = [part.repeat(1, 1, 1, 2).to(inputs[0].dtype) for part in (turns.real, turns.imag)]
    return {
        name: functools.partial(Form, _rope, [rotate, *tables, *inputs], outputs)
        for name, rotate in (("addcmul", _rotate_in_place), ("rotate_half", _rotate_half))
    }


def cache_append(operands: Operands) -> Forms:
    return {"index_put": lambda: Form(_append, [operands["k"], *_append_arguments(operands)], [])}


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


def rmsnorm(operands: Operands) -> Forms:
    inputs = [operands["x"], operands.get("residual"), operands["weight"], operands["eps"]]
    outputs = [operands[name] for name in ("out", "sum") if name in operands]
    return {
        name: functools.partial(_form, _rmsnorm, [norm, *inputs], outputs)
        for name, norm in (("rms_norm", _built_in_norm), ("vector_norm", _norm_in_place))
    }


def _single(name: str, function: Callable[..., Any], arguments: list[Any], out: Tensor) -> Forms:
    return {name: functools.partial(_form, function, arguments, [out])}


def linear(operands: Operands) -> Forms:
    arguments = [operands["x"], operands["weight"], operands.get("bias")]
    forms = _single("linear", functional.linear, arguments, operands["out"])
    return with_widened(forms, operands["x"])


def embedding(operands: Operands) -> Forms:
    arguments = [operands["ids"], operands["table"]]
    return _single("embedding", functional.embedding, arguments, operands["out"])


def gated(gate: Tensor, up: Tensor, activation: str) -> Tensor:
    if activation.startswith("gelu"):
        approximate = "tanh" if activation == "gelu_tanh" else "none"
        return functional.gelu(gate, approximate=approximate).mul_(up)
    return (functional.silu(gate) if activation == "silu" else gate.relu()).mul_(up)


def gated_activation(operands: Operands) -> Forms:
    arguments = [operands["gate"], operands["up"], operands["activation"]]
    return _single(operands["activation"], gated, arguments, operands["out"])


def add(operands: Operands) -> Forms:
    return _single("add", torch.add, [operands["a"], operands["b"]], operands["out"])
