"""The ops' forms in PyTorch as back ends.

An op has a peer if _ops/OP/peer.py defines `forms`. It may also define `refusal`, `rounding`,
`pinned_form`, LACKS: the operands that its forms leave out, and NOT_COMPILED: why torch.compile
cannot take it.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import torch

from plumbline._arguments import quantised_formats
from plumbline._backend import Call, Operands, PlannedKernel
from plumbline._errors import require
from plumbline._modules import modules
from plumbline._peers.forms import Form, fastest
from plumbline._peers.peer_table import Peer

_OPS = modules("_ops", "peer")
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
        left_out = (*_NOT_IN_TORCH, *quantised_formats(), *getattr(_OPS[op], "LACKS", ()))
        if lacking := [name for name in in_use if name in left_out]:
            return f"torch has no form of this with {lacking[0]}"
        if self._peer.compiled and hasattr(_OPS[op], "NOT_COMPILED"):
            return str(_OPS[op].NOT_COMPILED)
        own = getattr(_OPS[op], "refusal", None)
        return own(self._peer, dtype, shapes, in_use) if own else None

    def _planned(
        self, name: str, bind: Callable[[], tuple[str, Form]], stream: int | None, op: str = ""
    ) -> PlannedKernel:
        def bind_call() -> tuple[str, list[Call]]:
            chosen, form = bind()
            function = _compiled(form.function) if self._peer.compiled else form.function
            return chosen, [Call(functools.partial(function, *form.arguments), form.outputs)]

        own = getattr(_OPS.get(op), "rounding", None)
        return PlannedKernel(name, own(self._peer) if own else "eager", bind_call, stream)


class PinnedForm(_TorchPeer):
    def implements(self, op: str) -> bool:
        return hasattr(_OPS.get(op), "pinned_form")

    def plan(self, op: str, operands: Operands, stream: int | None) -> PlannedKernel:
        name = str(self._peer.pinned)
        return self._planned(name, lambda: (name, _OPS[op].pinned_form(name, operands)), stream, op)


class TorchBackend(_TorchPeer):
    def __init__(self, name: str, peer: Peer) -> None:
        super().__init__(name, peer)
        self._winners: dict[Hashable, str] = {}

    def implements(self, op: str) -> bool:
        return op in _OPS

    def plan(self, op: str, operands: Operands, stream: int | None) -> PlannedKernel:
        key = _race_key(operands)

        def bind() -> tuple[str, Form]:
            forms = _OPS[op].forms(operands)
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
        (family,) = modules("_families", "layer").values()  # the harness offers only its default
        layer = family.Layer(operands, weights)
        return self._planned(layer.name, lambda: (layer.name, layer.form()), stream)
