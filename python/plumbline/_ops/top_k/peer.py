from torch import Tensor

from plumbline._backend import Operands
from plumbline._peers.forms import Form, Forms


def _top_k(
    logits: Tensor, k: int, sigmoid: bool, bias: Tensor | None, groups: int, top_groups: int
) -> Tensor:
    scores = logits.float().sigmoid() if sigmoid else logits
    scores = scores if bias is None else scores + bias
    if groups > 1:
        grouped = scores.float().unflatten(1, (groups, -1))
        worth = grouped.topk(2).values.sum(2)
        left_out = worth.topk(groups - top_groups, largest=False).indices
        scores = grouped.scatter(
            1, left_out[..., None].expand(-1, -1, grouped.shape[2]), -float("inf")
        ).flatten(1)
    return scores.topk(k).indices.int()


def forms(operands: Operands) -> Forms:
    choices = operands["choices"]
    ranking = [operands.get(name) for name in ("sigmoid", "selection_bias", "groups", "top_groups")]
    return {
        "topk": lambda: Form(_top_k, [operands["logits"], choices.shape[1], *ranking], [choices])
    }
