from torch import Tensor

from plumbline._backend import Operands
from plumbline._peers.forms import Form, Forms


def _top_k(logits: Tensor, k: int) -> Tensor:
    return logits.topk(k).indices.int()


def forms(operands: Operands) -> Forms:
    choices = operands["choices"]
    return {"topk": lambda: Form(_top_k, [operands["logits"], choices.shape[1]], [choices])}
