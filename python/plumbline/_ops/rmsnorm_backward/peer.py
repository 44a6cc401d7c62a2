import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from plumbline._backend import Operands
from plumbline._peers.forms import AUTOGRAD_ALONE, Form, Forms, autograd

NOT_COMPILED = AUTOGRAD_ALONE


def _norm_gradients(x: Tensor, weight: Tensor, eps: float, dout: Tensor) -> list[Tensor]:
    wide, incoming = x.float(), dout.float()
    factor = torch.linalg.vector_norm(wide, dim=-1, keepdim=True)
    factor = factor.square_().div_(x.shape[-1]).add_(eps).rsqrt_()
    normalised = wide * factor
    terms = incoming * normalised
    mean = (terms @ weight.float()).div_(x.shape[-1]).unsqueeze(-1)
    dx = (incoming * weight).addcmul_(normalised, mean, value=-1).mul_(factor)
    return [dx.to(x.dtype), terms.flatten(0, -2).sum(0).to(x.dtype)]


def forms(operands: Operands) -> Forms:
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
        "rms_norm": lambda: form(autograd(built_in, [x, weight], x.dtype)),
        "closed_form": lambda: form(functools.partial(_norm_gradients, x, weight, eps)),
    }
