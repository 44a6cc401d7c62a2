"""Another library's kernels as a back end.

It has an op if _ops/OP/LIBRARY_peer.py defines `settings`, `refusal` and ACCEPTS, the optional
operands that it takes. The settings race, and the conversions are not timed.
"""

import functools
import importlib.util
import os
from collections.abc import Callable

from plumbline._backend import Call, Operands, PlannedKernel
from plumbline._errors import InputError
from plumbline._modules import modules
from plumbline._peers.forms import Form, Forms, fastest

# By name. Each writes the outputs in its `finish`.
Settings = dict[str, Callable[[], Call]]


class LibraryPeer:
    peer = True
    cuda = False

    def __init__(self, name: str, packages: tuple[str, ...]) -> None:
        if not all(map(importlib.util.find_spec, packages)):
            raise InputError(f"{name} is missing: pip install {' '.join(packages)}")
        if os.environ.get("OMP_WAIT_POLICY", "").lower() != "passive":
            raise InputError(
                f"{name} has its own threads: set OMP_WAIT_POLICY=passive, or ours spin beside them"
            )
        self.name = name
        self._ops = modules("_ops", f"{name}_peer")

    def implements(self, op: str) -> bool:
        return op in self._ops

    def refusal(self, op: str, dtype: str, shapes: Operands, in_use: list[str]) -> str | None:
        if lacking := [name for name in in_use if name not in self._ops[op].ACCEPTS]:
            return f"{self.name} has no form of this with {lacking[0]}"
        reason: str | None = self._ops[op].refusal(shapes)
        return reason

    def plan(self, op: str, operands: Operands, stream: int | None) -> PlannedKernel:
        winner = ""

        def bind() -> tuple[str, list[Call]]:
            nonlocal winner
            settings: Settings = self._ops[op].settings(operands)
            if winner not in settings:
                forms: Forms = {
                    name: functools.partial(_racer, build) for name, build in settings.items()
                }
                winner = fastest(forms, cuda=False)
            return winner, [settings[winner]()]

        return PlannedKernel(op, "eager", bind, stream)


def _racer(build: Callable[[], Call]) -> Form:
    return Form(build().function, (), ())
