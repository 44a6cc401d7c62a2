import torch
from torch import Tensor

from plumbline._backend import Operands
from plumbline._peers.forms import Form, Forms


def _route(logits: Tensor, choices: Tensor, scales: Tensor | None, renormalise: bool) -> Tensor:
    if renormalise:
        weights = logits.gather(1, choices).softmax(1, dtype=torch.float32)
    else:
        weights = logits.softmax(1, dtype=torch.float32).gather(1, choices)
    return weights if scales is None else weights * scales[choices]


def forms(operands: Operands) -> Forms:
    arguments = [operands["logits"], operands["choices"].long(), operands.get("expert_scales")]
    arguments.append(operands["renormalise"])
    return {"softmax": lambda: Form(_route, arguments, [operands["weights"]])}
