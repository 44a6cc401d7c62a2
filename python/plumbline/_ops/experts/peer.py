import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from plumbline._backend import Operands
from plumbline._ops.gated_activation.peer import gated
from plumbline._peers.forms import Form, Forms

NOT_COMPILED = "its loop over the experts depends on the data"
_E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]


def _matrices(operands: Operands, name: str) -> dict[int, Tensor]:
    """Those of the chosen experts. MXFP4 is decoded here, as transformers does when it loads."""
    matrices, scales = operands[name], operands.get(f"{name}_scales")
    used: list[int] = operands["choices"].unique().tolist()
    if scales is None:
        return {expert: matrices[expert] for expert in used}
    values = torch.tensor(_E2M1 + [-value for value in _E2M1], device=scales.device)
    pairs = torch.cartesian_prod(values, values).flip(1)  # by byte: the low half, then the high

    def decoded(expert: int) -> Tensor:
        blocks = functional.embedding(matrices[expert].int(), pairs).flatten(2)
        blocks *= (scales[expert, ..., None] - 127.0).exp2()
        return blocks.flatten(1).to(operands["x"].dtype)

    return {expert: decoded(expert) for expert in used}


def _hidden(gate_up: Tensor, operands: Operands) -> Tensor:
    gate, up = (
        (gate_up[:, ::2], gate_up[:, 1::2]) if operands["interleaved"] else gate_up.chunk(2, 1)
    )
    if limit := operands["limit"]:
        gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
    if operands["up_offset"]:
        up = up + operands["up_offset"]
    if operands["alpha"] != 1:
        return gate * (gate * operands["alpha"]).sigmoid() * up
    return gated(gate, up, operands["activation"])


def _loop(project: Callable[[str, int, Tensor], Tensor], operands: Operands) -> Tensor:
    x, choices, weights = operands["x"], operands["choices"], operands["weights"]
    out = torch.zeros_like(x)
    for expert in choices.unique().tolist():
        tokens, places = torch.where(choices == expert)
        y = project("down", expert, _hidden(project("gate_up", expert, x[tokens]), operands))
        out.index_add_(0, tokens, (y * weights[tokens, places, None]).to(x.dtype))
    return out


def forms(operands: Operands) -> Forms:
    """A loop over the experts that have tokens, as in transformers' eager form."""
    matrices = {name: _matrices(operands, name) for name in ("gate_up", "down")}

    def project(name: str, expert: int, x: Tensor, dtype: Any) -> Tensor:
        bias = operands.get(f"{name}_bias")
        bias = None if bias is None else bias[expert].to(dtype)
        return functional.linear(x.to(dtype), matrices[name][expert].to(dtype), bias).to(x.dtype)

    # Widening one matrix at a time can beat torch's 16-bit products on a CPU that has none.
    dtypes = {"loop": operands["x"].dtype}
    if not operands["x"].is_cuda and operands["x"].dtype != torch.float32:
        dtypes["loop_fp32"] = torch.float32
    return {
        name: functools.partial(
            Form, _loop, [functools.partial(project, dtype=dtype), operands], [operands["out"]]
        )
        for name, dtype in dtypes.items()
    }
