import torch
from torch import Tensor

from plumbline._backend import Operands
from plumbline._peers.forms import Form, Forms


def _route(
    logits: Tensor,
    choices: Tensor,
    scales: Tensor | None,
    renormalise: bool,
    sigmoid: bool,
    factor: float,
) -> Tensor:
    if sigmoid:
        weights = logits.gather(1, choices).float().sigmoid()
        weights = weights / (weights.sum(1, keepdim=True) + 1e-20) if renormalise else weights
    elif renormalise:
        weights = logits.gather(1, choices).softmax(1, dtype=torch.float32)
    else:
        weights = logits.softmax(1, dtype=torch.float32).gather(1, choices)
    weights = weights if factor == 1 else weights * factor
    return weights if scales is None else weights * scales[choices]


def forms(operands: Operands) -> Forms:
    arguments = [operands["logits"], operands["choices"].long(), operands.get("expert_scales")]
    arguments += [operands[name] for name in ("renormalise", "sigmoid", "factor")]
    return {"softmax": lambda: Form(_route, arguments, [operands["weights"]])}
