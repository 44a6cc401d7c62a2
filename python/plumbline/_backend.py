"""What the harness asks of a back end that is written in Python."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from plumbline._emulated.emulation import on_emulator
from plumbline._errors import InputError, require

if TYPE_CHECKING:
    import torch

# An op's scalars and the tensors that it has, under the names of kernels/api/op.h.
Operands = dict[str, Any]

_SLACK = 1024  # elements; glibc needs a larger hole than the aligned block that it puts there


@dataclass
class Call:
    """The timed work, and where the tensors that it returns belong."""

    function: Callable[[], Any]
    outputs: Sequence[torch.Tensor]
    result: Any = None
    finish: Callable[[], None] = lambda: None  # untimed, once the outputs are in place

    def settle(self) -> None:
        """Timed. Anything but a plain tensor may put its work off until it is read."""
        import torch

        if not self.outputs:
            return
        results = tuple(self.result) if isinstance(self.result, tuple | list) else (self.result,)
        self.result = tuple(
            torch.empty(each.shape, dtype=each.dtype, device=output.device).copy_(each)
            if isinstance(each, torch.Tensor) and type(each) is not torch.Tensor
            else each
            for each, output in zip(results, itertools.cycle(self.outputs))
        )

    def collect(self) -> None:
        if self.outputs:  # or else it writes them itself
            self._copy_results()
        self.finish()

    def _copy_results(self) -> None:
        import torch

        results = self.result if isinstance(self.result, tuple | list) else [self.result]
        found = [_spelled(result) for result in results]
        expected = [_spelled(output) for output in self.outputs]
        if found != expected:
            raise TypeError(f"it returned {', '.join(found)}, not {', '.join(expected)}")
        with torch.no_grad():
            for output, result in zip(self.outputs, results, strict=True):
                output.copy_(result)


def _spelled(value: Any) -> str:
    import torch

    if not isinstance(value, torch.Tensor):
        return type(value).__name__
    return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"


class PlannedKernel:
    """`bind` runs untimed whenever the inputs have changed, and gives a name and the calls."""

    def __init__(
        self,
        name: str,
        rounding: str,
        bind: Callable[[], tuple[str, list[Call]]],
        stream: int | None,
        emulated_arch: str = "",
    ) -> None:
        import torch

        self.name = name
        self.rounding = rounding
        self._bind = bind
        self._calls: list[Call] = []
        self._plain_tensor = torch.Tensor
        self._on_device: Callable[[], Any] = contextlib.nullcontext
        if emulated_arch:
            self._on_device = functools.partial(on_emulator, emulated_arch)
        elif stream is not None:
            self._on_device = functools.partial(
                torch.cuda.stream, torch.cuda.ExternalStream(stream)
            )

    def prepare(self) -> None:
        with self._on_device():
            first = not self._calls
            self.name, self._calls = self._bind()
            # Stand-ins, so that even the first run gets memory whose pages are already mapped.
            for call in self._calls if first else []:
                call.result = [out.new_zeros(out.numel() + _SLACK) for out in call.outputs]

    def run(self) -> None:
        with self._on_device():
            for call in self._calls:
                call.result = None  # first, so that the allocator can hand its memory out again
                call.result = call.function()
                if type(call.result) is not self._plain_tensor:
                    call.settle()

    def collect(self) -> None:
        with self._on_device():
            for call in self._calls:
                call.collect()


class Backend(Protocol):
    name: str
    cuda: bool
    peer: bool

    def implements(self, op: str) -> bool: ...

    def refusal(self, op: str, dtype: str, shapes: Operands, in_use: list[str]) -> str | None:
        """`shapes` has each tensor's shape in its place; `in_use` names the optional operands."""

    def plan(self, op: str, operands: Operands, stream: int | None) -> PlannedKernel: ...


def start_torch(*, cuda: bool) -> None:
    """torch shares our OpenMP runtime, and would reset its thread count when first used."""
    from plumbline import _native

    require("torch")
    threads = _native.threads()
    import torch

    torch.set_num_threads(threads)
    if cuda and not torch.cuda.is_available():
        raise InputError("torch finds no GPU")
