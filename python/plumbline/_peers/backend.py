"""The forms of attention.py, row_ops.py and layer.py as back ends."""

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any

import torch

from plumbline._backend import Call, Operands, PlannedKernel
from plumbline._errors import require
from plumbline._peers import Peer, attention, backward, experts, row_ops
from plumbline._peers.forms import Form, Forms, fastest

_FORMS: dict[str, Callable[[Operands], Forms]] = {
    "attention": attention.attention,
    "rope": row_ops.rope,
    "cache_append": row_ops.cache_append,
    "rmsnorm": row_ops.rmsnorm,
    "linear": row_ops.linear,
    "embedding": row_ops.embedding,
    "gated_activation": row_ops.gated_activation,
    "add": row_ops.add,
    "top_k": experts.top_k,
    "route_weights": experts.route_weights,
    "experts": experts.experts,
    **backward.FORMS,
}
_SERVING = ("page_table", "q_lens", "int8", "fp8")
_NOT_IN_TORCH = ("lse", "weight_offset", "kv_lens", "kv_starts", "wide_residual", *_SERVING)
_MAX_COMPILED_SHAPES = 1 << 16


@functools.cache
def _compiled(function: Callable[..., Any]) -> Any:
    """Every shape gets code of its own, and a graph break is an error, not a return to eager."""
    torch._dynamo.config.cache_size_limit = _MAX_COMPILED_SHAPES
    torch._dynamo.config.accumulated_cache_size_limit = _MAX_COMPILED_SHAPES
    return torch.compile(function, dynamic=False, fullgraph=True)


def _race_key(operands: Operands) -> Hashable:
    """Shapes within a factor of two have the same winner, so decoding does not race every step."""
    return tuple(
        (name, value.dtype, *map(int.bit_length, value.shape))
        if torch.is_tensor(value)
        else (name, value)
        for name, value in operands.items()
    )


class _TorchPeer:
    peer = True

    def __init__(self, name: str, peer: Peer) -> None:
        self.name = name
        self.cuda = peer.cuda
        self._peer = peer

    def refusal(self, op: str, dtype: str, shapes: Operands, in_use: list[str]) -> str | None:
        if lacking := [name for name in in_use if name in _NOT_IN_TORCH]:
            return f"torch has no form of this with {lacking[0]}"
        if op == "experts" and self._peer.compiled:
            return "its loop over the experts depends on the data"
        if op in backward.FORMS and self._peer.compiled:
            return "autograd's backward pass is not compiled on its own"
        if op == "attention_backward" and shapes["softcap"]:
            return "SDPA has no soft-cap"
        if op == "attention" and attention.needs_matmul(shapes):
            if self._peer.pinned:
                return "SDPA has no soft-cap, sinks or vanilla form"
            if math.prod(shapes["q"][:3]) * shapes["k"][1] > attention.MAX_SCORES:
                return "its score matrix would be too large"
        if self._peer.pinned in ("cudnn", "flash") and dtype == "fp32":
            return "it takes only fp16 and bf16"
        if self._peer.pinned == "flash":
            tokens, slots = shapes["q"][1], shapes["k"][1]
            if in_use or (shapes["causal"] and tokens not in (1, slots)):
                return "flash SDPA takes no mask"
        return None

    def _planned(
        self, name: str, bind: Callable[[], tuple[str, Form]], stream: int | None, op: str = ""
    ) -> PlannedKernel:
        def bind_call() -> tuple[str, list[Call]]:
            chosen, form = bind()
            function = _compiled(form.function) if self._peer.compiled else form.function
            return chosen, [Call(functools.partial(function, *form.arguments), form.outputs)]

        # On the CPU, SDPA's backward pass keeps its running sums in the gradients' dtype.
        sums = op == "attention_backward" and not self.cuda
        return PlannedKernel(name, "eager+partial_sums" if sums else "eager", bind_call, stream)


class PinnedAttention(_TorchPeer):
    def implements(self, op: str) -> bool:
        return op in ("attention", "attention_backward")

    def plan(self, op: str, operands: Operands, stream: int | None) -> PlannedKernel:
        name = str(self._peer.pinned)
        form = attention.pinned_attention if op == "attention" else backward.pinned_backward
        return self._planned(name, lambda: (name, form(name, operands)), stream, op)


class TorchBackend(_TorchPeer):
    def __init__(self, name: str, peer: Peer) -> None:
        super().__init__(name, peer)
        self._winners: dict[Hashable, str] = {}

    def implements(self, op: str) -> bool:
        return op in _FORMS

    def plan(self, op: str, operands: Operands, stream: int | None) -> PlannedKernel:
        key = _race_key(operands)

        def bind() -> tuple[str, Form]:
            forms = _FORMS[op](operands)
            race = (key, *forms)
            if race not in self._winners:
                self._winners[race] = fastest(forms, cuda=self.cuda)
            winner = self._winners[race]
            return winner, forms[winner]()

        return self._planned(op, bind, stream, op)

    def plan_layer(
        self, operands: Operands, weights: dict[str, torch.Tensor], stream: int | None
    ) -> PlannedKernel:
        require("transformers")
        from plumbline._peers.layer import Layer

        name, layer = "LlamaDecoderLayer", Layer(operands, weights)
        return self._planned(name, lambda: (name, layer.form()), stream)
