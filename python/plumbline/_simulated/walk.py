"""Runs a model through a dump's steps, with the dump's tensor in place of each module's output.

So no error is inherited, and the first wrong tensor lies at the fault.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from plumbline._errors import InputError
from plumbline._families.blocks.hooks import has_heads_first
from plumbline._outputs import PART, ROOT, map_outputs
from plumbline._simulated.dump import Dump, DumpStep
from plumbline._simulated.ensemble import Report
from plumbline._simulated.precision import format_of
from plumbline._simulated.run import Run, outside_run
from plumbline._simulated.state import attributes_restored
from plumbline._simulated.wide import Wide, is_inexact, tensors_in

Key = tuple[int, str]  # a step's number, and a tensor's name


@dataclass
class Place:
    """One output of a module in one step, as the exact run met it."""

    step: DumpStep
    module: str
    shape: torch.Size
    dtype: torch.dtype
    array: str | None = None  # None if it is not judged
    note: str = ""
    heads_first: bool = False  # where the dump has the tokens first
    last_token: bool = False  # the dump has no other
    span: bool = False  # an output before it is not in the dump
    computed_by: str | None = None  # the module whose own code made this one's input

    def shown(self, tensor: Tensor) -> Tensor:
        """What is judged of an output: as the dump lays it out, with zeros for padding."""
        tensor = tensor.transpose(1, 2) if self.heads_first else tensor
        padding = self.step.padding
        if self.last_token:
            return tensor[:, -1:]
        if padding is None or not self.has_token_rows(tensor.shape):
            return tensor
        rows = tensor.reshape(padding.numel(), -1)
        return rows.masked_fill(padding.view(-1, 1), 0).view(tensor.shape)

    def has_token_rows(self, shape: torch.Size) -> bool:
        batch, tokens = self.step.batch, self.step.tokens
        return shape[:2] == (batch, tokens) or (len(shape) == 2 and shape[0] == batch * tokens)


class Walk:
    """A Program. Its first run, the exact one, fills in `places`."""

    def __init__(self, model: torch.nn.Module, dump: Dump) -> None:
        self.model, self.dump = model, dump
        self.places: dict[Key, Place] = {}
        self.ran: set[str] = set()
        self._surveyed = False
        self._step = dump.steps[0]
        self._calls: Counter[str] = Counter()
        self._open: list[tuple[str, str | None]] = []
        self._gap = False

    def __call__(self, run: Run, report: Report) -> None:
        with attributes_restored([self.model]), contextlib.ExitStack() as hooks:
            for path, module in self.model.named_modules():
                on_output = functools.partial(self._on_output, run, report, path)
                hooks.enter_context(module.register_forward_hook(on_output))
                if not self._surveyed:
                    on_input = functools.partial(self._on_input, path)
                    hooks.enter_context(module.register_forward_pre_hook(on_input, prepend=True))
            with run.running(), torch.no_grad():
                for step in self.dump.run(self.model):
                    self._step, self._calls = step, Counter()
                    training = bool(step.call and step.call["training"])
                    if self.model.training != training:
                        self.model.train(training)
        self._surveyed = True

    def _on_input(self, path: str, _module: object, args: Any) -> None:
        maker = None
        if self._open and any(isinstance(tensor, Wide) for tensor in tensors_in(args)):
            # An input that the parent was given too was made further up.
            makers = [
                getattr(x, "_plumbline_maker", self._open[-1][0]) for x in tensors_in(args, Wide)
            ]
            maker = makers[0]
            for tensor, own in zip(tensors_in(args, Wide), makers, strict=True):
                tensor._plumbline_maker = own
        self._open.append((path, maker))
        self.ran.add(path)

    def _on_output(
        self, run: Run, report: Report, path: str, _module: object, args: Any, output: Any
    ) -> Any:
        maker = None
        while not self._surveyed and self._open:
            own, maker = self._open.pop()
            if own == path:
                break

        def take(name: str, tensor: Tensor) -> Tensor:
            key = (self._step.number, name + "'" * self._calls[name])
            self._calls[name] += 1
            if not self._surveyed:
                with outside_run():
                    self._survey(run, key, path, args, tensor, maker)
            place = self.places.get(key)
            if place is None or place.array is None or place.shape != tensor.shape:
                return tensor
            report(key, place.shown(tensor))
            with outside_run():
                return tensor if place.last_token else self._stand_in(run, place, tensor)

        return map_outputs(take, path or ROOT, output)

    def _survey(
        self, run: Run, key: Key, path: str, args: Any, tensor: Tensor, maker: str | None
    ) -> None:
        step, name = self._step, key[1]
        array = self.dump.find(step, name)
        if tensor.numel() == 0 or (array is None and (PART in name or not path)):
            return
        place = self.places[key] = Place(step, path, tensor.shape, tensor.dtype, computed_by=maker)
        if array is None:
            self._gap |= isinstance(tensor, Wide)
            place.note = "the dump does not have it"
            return
        stored = self.dump.shape(array)
        elements = math.prod(stored) // (2 if tensor.is_complex() else 1)
        place.array = array
        if tensor.ndim == 4 and stored != list(tensor.shape) and tensor.shape[2] == step.tokens:
            place.heads_first = tensor.shape[1] != step.tokens or has_heads_first(path, args)
        place.last_token = (
            tensor.shape[:2] == (step.batch, step.tokens)
            and step.tokens > 1
            and elements * step.tokens == tensor.numel()
        )
        fits = place.last_token or elements == tensor.numel()
        chose = any(decision.indices is not None for decision in run.decisions.values())
        routed = chose and tensor.ndim == 2 and not place.has_token_rows(tensor.shape)
        if routed and not (fits and self._has_same_rows(run, place, tensor)):
            place.array, place.note = None, "its rows are those of other routing choices"
            return
        if not fits and PART in name:  # such as scores over a cache that keeps more or less
            place.array, place.note = None, f"the dump's has shape {stored}"
            return
        if not fits:
            raise InputError(
                f"{self.dump.path}: {array} has shape {stored}, but the model's "
                f"{path or ROOT} gives {list(tensor.shape)}; is the dump of this model?"
            )
        place.span, self._gap = self._gap, False

    def _has_same_rows(self, run: Run, place: Place, tensor: Tensor) -> bool:
        """A near tie may have sent other tokens to an expert, or the same in another order."""
        own = run.widened(tensor).double()
        return bool(((self._recorded(place) - own).norm(dim=1) <= own.norm(dim=1) / 2).all())

    def _recorded(self, place: Place) -> Tensor:
        """In fp64, laid out as the module's output."""
        assert place.array is not None
        values, shape = self.dump.read(place.array), list(place.shape)
        values = torch.view_as_complex(values) if place.dtype.is_complex else values
        if place.last_token:
            shape[1] = 1
        if place.heads_first:
            return values.view(shape[0], shape[2], shape[1], shape[3]).transpose(1, 2)
        return values.view(shape)

    def actual(self, key: Key) -> Tensor:
        place = self.places[key]
        assert place.array is not None
        values = place.shown(self._recorded(place))
        return values.to(torch.complex64 if values.is_complex() else self.dump.storage(place.array))

    def _stand_in(self, run: Run, place: Place, tensor: Tensor) -> Tensor:
        assert place.array is not None
        values = self._recorded(place)
        if place.step.padding is not None:  # an engine may leave NaN there
            values = values.where(values.isfinite(), run.widened(tensor))
        values = torch.empty_like(run.widened(tensor)).copy_(values)
        if not is_inexact(tensor.dtype):
            return values
        storage = self.dump.storage(place.array)
        if storage.itemsize == 2 and storage != tensor.dtype:  # storing it rounded it again
            run.rounds = True
            if run.rounder:
                values = run.rounder.unrounded(values, format_of(storage))
            return Wide(values, tensor.dtype)
        narrow = values.to(tensor.dtype)
        return (
            narrow if torch.equal(narrow.to(values.dtype), values) else Wide(values, tensor.dtype)
        )
