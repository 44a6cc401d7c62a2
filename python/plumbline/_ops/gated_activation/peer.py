from torch import Tensor
from torch.nn import functional

from plumbline._backend import Operands
from plumbline._peers.forms import Forms, dense_form


def gated(gate: Tensor, up: Tensor, activation: str) -> Tensor:
    if activation.startswith("gelu"):
        approximate = "tanh" if activation == "gelu_tanh" else "none"
        return functional.gelu(gate, approximate=approximate).mul_(up)
    return (functional.silu(gate) if activation == "silu" else gate.relu()).mul_(up)


def forms(operands: Operands) -> Forms:
    arguments = [operands["gate"], operands["up"], operands["activation"]]
    return {operands["activation"]: dense_form(gated, arguments, [operands["out"]])}
