import torch

from plumbline._backend import Operands
from plumbline._peers.forms import Forms, dense_form


def forms(operands: Operands) -> Forms:
    return {"add": dense_form(torch.add, [operands["a"], operands["b"]], [operands["out"]])}
