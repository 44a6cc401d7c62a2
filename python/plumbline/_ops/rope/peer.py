import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from plumbline._backend import Operands
from plumbline._ops.cache_append.peer import append, append_arguments
from plumbline._peers.forms import Form, Forms

LACKS = ("pair_axes", "rotated_width")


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


def _rope(rotate: Callable[..., Tensor], cos: Any, sin: Any, q: Tensor, *rest: Tensor) -> Any:
    if len(rest) <= 1:
        return [rotate(x, cos, sin) for x in (q, *rest)]
    append(rotate(rest[0], cos, sin), *rest[1:])
    return rotate(q, cos, sin)


def forms(operands: Operands) -> Forms:
    """The tables of cosines and sines are made outside the timed call, as engines keep them."""
    names = [name for name in "qk" if name in operands]
    inputs = [operands[name].contiguous() for name in names]
    outputs = [operands[f"{name}_out"] for name in names]
    if "cache_offsets" in operands:
        inputs += append_arguments(operands)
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
