"""The backward ops in PyTorch. Where autograd runs one, its forward pass is outside the timing."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from plumbline._backend import Operands
from plumbline._peers import attention, row_ops
from plumbline._peers.forms import Form, Forms


def _autograd(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], dtype: torch.dtype
) -> Callable[[Tensor], list[Tensor]]:
    """The backward pass of function(*inputs), whose graph holds its tensors in `dtype`."""
    leaves = [tensor.detach().to(dtype).requires_grad_() for tensor in inputs]
    with torch.enable_grad():
        out = function(*leaves)

    def backward(dout: Tensor) -> list[Tensor]:
        gradients = torch.autograd.grad(out, leaves, dout.to(dtype), retain_graph=True)
        return [gradient.to(dout.dtype) for gradient in gradients]

    return backward


def pinned_backward(name: str, operands: Operands, dtype: torch.dtype | None = None) -> Form:
    dtype = dtype or operands["q"].dtype
    forward = attention.pinned_attention(name, operands)
    _, k, _, bias, *options = forward.arguments
    bias = None if bias is None else bias.to(dtype)
    backward = _autograd(
        lambda *qkv: forward.function(*qkv, bias, *options), forward.arguments[:3], dtype
    )
    unseen = operands["k"].shape[1] - k.shape[2]  # keys before the first query's window

    def run(dout: Tensor) -> list[Tensor]:
        dq, *rest = backward(dout)
        return [dq, *(functional.pad(d, (0, 0, unseen, 0)) if unseen else d for d in rest)]

    outputs = [operands[gradient].transpose(1, 2) for gradient in ("dq", "dk", "dv")]
    return Form(run, [operands["dout"].contiguous().transpose(1, 2)], outputs)


def attention_backward(operands: Operands) -> Forms:
    """On a CPU without 16-bit arithmetic, a graph in fp32 can be several times faster."""
    forms: Forms = {"sdpa": functools.partial(pinned_backward, "sdpa", operands)}
    if operands["q"].is_cuda or operands["q"].dtype == torch.float32:
        return forms
    return {"sdpa_fp32": lambda: pinned_backward("sdpa", operands, torch.float32), **forms}


def rope_backward(operands: Operands) -> Forms:
    """The forward forms with the angles negated, which takes fewer steps than autograd does."""
    names = {"dq_out": "q", "dk_out": "k", "dq": "q_out", "dk": "k_out"}
    mirrored = {names.get(name, name): value for name, value in operands.items()}
    return row_ops.rope(mirrored | {"inv_freq": -operands["inv_freq"]})


def _norm_gradients(x: Tensor, weight: Tensor, eps: float, dout: Tensor) -> list[Tensor]:
    wide, incoming = x.float(), dout.float()
    factor = torch.linalg.vector_norm(wide, dim=-1, keepdim=True)
    factor = factor.square_().div_(x.shape[-1]).add_(eps).rsqrt_()
    normalised = wide * factor
    terms = incoming * normalised
    mean = (terms @ weight.float()).div_(x.shape[-1]).unsqueeze(-1)
    dx = (incoming * weight).addcmul_(normalised, mean, value=-1).mul_(factor)
    return [dx.to(x.dtype), terms.flatten(0, -2).sum(0).to(x.dtype)]


def rmsnorm_backward(operands: Operands) -> Forms:
    x, weight, eps = operands["x"].contiguous(), operands["weight"], operands["eps"]

    def form(backward: Callable[[Tensor], list[Tensor]]) -> Form:
        def run(dout: Tensor, dsum: Any) -> list[Tensor]:
            dx, dweight = backward(dout)
            return [dx if dsum is None else dx.add_(dsum), dweight]

        arguments = [operands["dout"].contiguous(), operands.get("dsum")]
        return Form(run, arguments, [operands["dx"], operands["dweight"]])

    def built_in(x: Tensor, weight: Tensor) -> Tensor:
        return functional.rms_norm(x, weight.shape, weight, eps)

    return {
        "rms_norm": lambda: form(_autograd(built_in, [x, weight], x.dtype)),
        "closed_form": lambda: form(functools.partial(_norm_gradients, x, weight, eps)),
    }


FORMS: dict[str, Callable[[Operands], Forms]] = {
    "attention_backward": attention_backward,
    "rope_backward": rope_backward,
    "rmsnorm_backward": rmsnorm_backward,
}
