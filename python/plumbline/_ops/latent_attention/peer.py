"""Latent attention in eager PyTorch. Here q is [B, H, T, D], and k is [B, 1, S, L + R]."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, scaled_dot_product_attention

from plumbline._backend import Operands
from plumbline._ops.attention.peer import Inputs
from plumbline._ops.latent_attention.arguments import latent_dim
from plumbline._peers.forms import Form, Forms, with_widened

_FORMS = (("absorbed", "expanded"), ("absorbed",), ("expanded",))  # by the operand `form`


def _expanded(
    q: Tensor, k: Tensor, expansion: Tensor, bias: Any, latent: int, scale: float
) -> Tensor:
    """As transformers runs it: every head's keys and values are made from the whole cache."""
    heads, plain = q.shape[1], q.shape[3] - (k.shape[3] - latent)
    both = linear(k[:, 0, :, :latent], expansion).unflatten(2, (heads, -1)).transpose(1, 2)
    keys = torch.cat([both[..., :plain], k[..., latent:].expand(-1, heads, -1, -1)], 3)
    return scaled_dot_product_attention(q, keys, both[..., plain:], bias, scale=scale)


def _absorbed(q: Tensor, k: Tensor, expansion: Any, bias: Any, latent: int, scale: float) -> Tensor:
    plain = q.shape[3] - (k.shape[3] - latent)
    if expansion is not None:
        by_head = expansion.unflatten(0, (q.shape[1], -1))
        q = torch.cat([q[..., :plain] @ by_head[:, :plain], q[..., plain:]], 3)
    scores = (q.flatten(1, 2) @ k[:, 0].mT).unflatten(1, q.shape[1:3]).float().mul_(scale)
    weights = (scores if bias is None else scores.add_(bias)).softmax(3).nan_to_num_(0).to(q.dtype)
    out: Tensor = (weights.flatten(1, 2) @ k[:, 0, :, :latent]).unflatten(1, q.shape[1:3])
    return out if expansion is None else out @ by_head[:, plain:].mT


def forms(operands: Operands) -> Forms:
    inputs = Inputs(operands | {"v": operands["k"], "window": 0, "causal": True})
    expansion = operands.get("expansion")
    arguments = [
        inputs.q,
        inputs.k,
        expansion,
        inputs.bias(),
        latent_dim(operands),
        operands["scale"],
    ]
    found: Forms = {
        "absorbed": lambda: Form(_absorbed, arguments, inputs.outputs),
        "expanded": lambda: Form(_expanded, arguments, inputs.outputs),
    }
    wanted = ("absorbed",) if expansion is None else _FORMS[int(operands["form"])]
    return with_widened({name: found[name] for name in wanted}, inputs.q)
