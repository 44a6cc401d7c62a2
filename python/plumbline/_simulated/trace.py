"""The ATen ops that a reference ran, with their source lines, to be run again with a change."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from plumbline._simulated.run import storage_id
from plumbline._simulated.wide import Wide, each_tensor, named_arguments, tensors_in

_OURS = (str(Path(__file__).parents[1]), str(Path(__file__).resolve().parents[1]))
_TORCH = str(Path(torch.__file__).parent)
_TORCH_MODULES = str(Path(torch.nn.modules.__file__).parent)


@dataclass(eq=False)
class Slot:
    """Stands for a tensor that an op returned."""

    trace: Trace
    shape: torch.Size
    dtype: torch.dtype
    memory: Hashable  # the same for all views of a tensor


@dataclass(eq=False)
class Step:
    func: Any
    arguments: dict[str, Any]  # with a Slot for each result of an earlier step
    results: list[Slot]
    line: str  # "model.py:12, in Block.forward"
    site: Hashable  # the same each time that a loop or a helper comes here
    names: dict[Any, str] = field(default_factory=dict)  # of constants; of tensors, by their memory


# Stands in for a step's op, and gets that and its arguments.
Rewrite = Callable[[Any, dict[str, Any]], Any]


def call(func: Any, arguments: dict[str, Any]) -> Any:
    schema = func._schema.arguments
    return func(
        *(arguments[a.name] for a in schema if not a.kwarg_only),
        **{a.name: arguments[a.name] for a in schema if a.kwarg_only and a.name in arguments},
    )


def memory_of(tensor: Tensor | Slot) -> Hashable:
    if isinstance(tensor, Slot):
        return tensor.memory
    return storage_id(tensor.exact if isinstance(tensor, Wide) else tensor)


def _reference_frame() -> FrameType | None:
    """The innermost that is the user's, or a torch module's forward."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        file = frame.f_code.co_filename
        if not file.startswith((_TORCH, *_OURS, "<frozen")) and "contextlib" not in file:
            return frame
        if file.startswith(_TORCH_MODULES) and frame.f_code.co_name == "forward":
            return frame
        frame = frame.f_back
    return None


def _names_in(frame: FrameType, arguments: dict[str, Any]) -> dict[Any, str]:
    owner = frame.f_locals.get("self")
    scopes: list[Mapping[str, Any]] = [frame.f_globals]
    for holder in (getattr(owner, "config", None), owner):
        scopes += [getattr(holder, kind, {}) for kind in ("__dict__", "_parameters", "_buffers")]
    used = {*frame.f_code.co_names, *frame.f_locals}
    numbers = [value for value in arguments.values() if type(value) in (int, float)]
    names: dict[Any, str] = {}
    for scope in [*scopes, frame.f_locals]:
        for name in used.intersection(scope):
            value = scope[name]
            if type(value) in (int, float) and value in numbers:
                names[value] = min(name, names.get(value, name))
            elif isinstance(value, Tensor) and not isinstance(value, Wide):
                names["memory", memory_of(value)] = name
    return names


class Trace:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.output: Slot | Tensor | None = None

    def _slot_of(self, tensor: Tensor) -> Slot | Tensor:
        """Inputs and weights stand for themselves."""
        slot = getattr(tensor, "_plumbline_slot", None)
        return slot if slot is not None and slot.trace is self else tensor

    def add(self, func: Any, args: Any, kwargs: dict[str, Any], returned: Any) -> None:
        given = named_arguments(func, args, kwargs)
        for name in ("dtype", "layout", "memory_format"):  # a schema's defaults for these are ints
            if type(given.get(name)) is int and name not in kwargs:
                del given[name]
        arguments = each_tensor(self._slot_of, given)
        operands = {id(tensor): self._slot_of(tensor) for tensor in tensors_in(given)}
        shared = {memory_of(t): memory_of(operands[id(t)]) for t in tensors_in(given)}
        results = []
        for tensor in tensors_in(returned):
            memory = shared.get(memory_of(tensor), object())
            if func.is_view:
                memory = memory_of(operands[id(args[0])])
            results.append(Slot(self, tensor.shape, tensor.dtype, memory))
            if id(tensor) not in operands:
                tensor._plumbline_slot = results[-1]
        step = Step(func, arguments, results, "", func)
        if frame := _reference_frame():
            code, owner = frame.f_code, frame.f_locals.get("self")
            function = code.co_name if owner is None else f"{type(owner).__name__}.{code.co_name}"
            step.line = f"{Path(code.co_filename).name}:{frame.f_lineno}, in {function}"
            step.site = (code, frame.f_lasti, func, id(owner))
            step.names = _names_in(frame, given)
        self.steps.append(step)

    def end_at(self, tensor: Tensor) -> None:
        """Drops the steps that the tensor does not depend on."""
        self.output = self._slot_of(tensor)
        needed, memory = {id(self.output)}, {memory_of(self.output)}
        kept = []
        for step in reversed(self.steps):
            operands = [*tensors_in(step.arguments), *tensors_in(step.arguments, Slot)]
            writes = step.func._schema.is_mutable and any(
                memory_of(each) in memory for each in step.results or operands
            )
            if writes or any(id(result) in needed for result in step.results):
                kept.append(step)
                needed.update(map(id, operands))
                memory.update(map(memory_of, operands))
        self.steps = kept[::-1]

    def replay(self, changes: Mapping[Step, Rewrite]) -> Tensor:
        """Inside a Run."""
        values: dict[Slot, Tensor] = {}
        for step in self.steps:
            arguments = each_tensor(values.__getitem__, step.arguments, Slot)
            returned = changes.get(step, call)(step.func, arguments)
            values.update(zip(step.results, tensors_in(returned), strict=False))
        return each_tensor(values.__getitem__, self.output, Slot)
