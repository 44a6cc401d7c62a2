from torch import Tensor
from torch.nn import functional

from plumbline._backend import Operands
from plumbline._peers.forms import Forms, dense_form


def _layer_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    return functional.layer_norm(x, x.shape[-1:], weight, bias, eps)


def forms(operands: Operands) -> Forms:
    inputs = [operands.get(name) for name in ("x", "weight", "bias", "eps")]
    return {"layer_norm": dense_form(_layer_norm, inputs, [operands["out"]])}
