from torch.nn import functional

from plumbline._backend import Operands
from plumbline._peers.forms import Forms, dense_form


def forms(operands: Operands) -> Forms:
    arguments = [operands["ids"], operands["table"]]
    return {"embedding": dense_form(functional.embedding, arguments, [operands["out"]])}
