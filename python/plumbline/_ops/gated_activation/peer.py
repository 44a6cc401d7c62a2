from torch import Tensor
from torch.nn import functional

from plumbline._backend import Operands
from plumbline._peers.forms import Forms, dense_form


def gated(gate: Tensor, up: Tensor | None, activation: str) -> Tensor:
    if activation.startswith("gelu"):
        out = functional.gelu(gate, approximate="tanh" if activation == "gelu_tanh" else "none")
    else:
        out = functional.silu(gate) if activation == "silu" else gate.relu()
    return out if up is None else out.mul_(up)


def forms(operands: Operands) -> Forms:
    arguments = [operands["gate"], operands.get("up"), operands["activation"]]
    return {operands["activation"]: dense_form(gated, arguments, [operands["out"]])}
