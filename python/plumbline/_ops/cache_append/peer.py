import torch
from torch import Tensor

from plumbline._backend import Operands
from plumbline._peers.forms import Form, Forms


def append(k: Tensor, v: Tensor, k_cache: Tensor, v_cache: Tensor, *slots: Tensor) -> None:
    k_cache.index_put_(slots, k)
    v_cache.index_put_(slots, v)


def append_arguments(operands: Operands) -> list[Tensor]:
    offsets = operands["cache_offsets"].long()[:, None]
    batch, tokens = (torch.arange(n, device=offsets.device) for n in operands["k"].shape[:2])
    caches = [operands["k_out"], operands["v_out"]]
    return [operands["v"].contiguous(), *caches, batch[:, None], offsets + tokens]


def forms(operands: Operands) -> Forms:
    return {"index_put": lambda: Form(append, [operands["k"], *append_arguments(operands)], [])}
