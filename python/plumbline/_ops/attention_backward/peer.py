import functools

import torch
from torch import Tensor
from torch.nn import functional

from plumbline._backend import Operands
from plumbline._ops.attention import peer as attention
from plumbline._peers.forms import AUTOGRAD_ALONE, Form, Forms, autograd
from plumbline._peers.peer_table import Peer

NOT_COMPILED = AUTOGRAD_ALONE


def pinned_form(name: str, operands: Operands, dtype: torch.dtype | None = None) -> Form:
    dtype = dtype or operands["q"].dtype
    forward = attention.pinned_form(name, operands)
    _, k, _, bias, *options = forward.arguments
    bias = None if bias is None else bias.to(dtype)
    backward = autograd(
        lambda *qkv: forward.function(*qkv, bias, *options), forward.arguments[:3], dtype
    )
    unseen = operands["k"].shape[1] - k.shape[2]  # keys before the first query's window

    def run(dout: Tensor) -> list[Tensor]:
        dq, *rest = backward(dout)
        return [dq, *(functional.pad(d, (0, 0, unseen, 0)) if unseen else d for d in rest)]

    outputs = [operands[gradient].transpose(1, 2) for gradient in ("dq", "dk", "dv")]
    return Form(run, [operands["dout"].contiguous().transpose(1, 2)], outputs)


def forms(operands: Operands) -> Forms:
    """On a CPU without 16-bit arithmetic, a graph in fp32 can be several times faster."""
    own: Forms = {"sdpa": functools.partial(pinned_form, "sdpa", operands)}
    if operands["q"].is_cuda or operands["q"].dtype == torch.float32:
        return own
    return {"sdpa_fp32": lambda: pinned_form("sdpa", operands, torch.float32), **own}


def refusal(peer: Peer, dtype: str, shapes: Operands, in_use: list[str]) -> str | None:
    if shapes["softcap"]:
        return "SDPA has no soft-cap"
    return attention.sdpa_refusal(peer, dtype, shapes, in_use)


def rounding(peer: Peer) -> str:
    """On the CPU, SDPA's backward pass keeps its running sums in the gradients' dtype."""
    return "eager" if peer.cuda else "eager+partial_sums"
