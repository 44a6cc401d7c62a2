from torch.nn import functional

from plumbline._backend import Operands
from plumbline._peers.forms import Forms, dense_form, with_widened


def forms(operands: Operands) -> Forms:
    arguments = [operands["x"], operands["weight"], operands.get("bias")]
    form = dense_form(functional.linear, arguments, [operands["out"]])
    return with_widened({"linear": form}, operands["x"])
