"""A dump, as a PyTorch reference needs it: the calls to repeat, and tensors by module path."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from plumbline import _native
from plumbline._calls import CALL, CallReader
from plumbline._errors import InputError
from plumbline._families.blocks import stepping
from plumbline._outputs import PART
from plumbline._simulated.run import outside_run

_DTYPES = {
    "fp32": torch.float32,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "fp64": torch.float64,
    "": torch.int64,
}
_TOKEN_INPUTS = ("input_ids", "position_ids", "attention_mask", "axis_position_ids")
_MAX_ELEMENTS = 1 << 31
_MAX_CALL_BYTES = 100_000_000


@dataclass
class DumpStep:
    number: int
    batch: int = 1
    tokens: int = 1
    arrays: dict[str, str] = field(default_factory=dict)  # by the name in the file: its path there
    by_mapped_name: dict[str, str] = field(default_factory=dict)
    call: dict[str, Any] | None = None
    padding: Tensor | None = None  # [batch, tokens], if there is any

    def takes_tokens(self) -> bool:
        """If not, its `tokens` is merely the size of its first input's second axis."""
        return self.call is None or bool(re.search(r"'dtype': 'int|inputs_embeds'", str(self.call)))


class Dump:
    def __init__(self, path: str | os.PathLike[str], names: str | None) -> None:
        self.path = os.fspath(path)
        self.file = _native.DumpFile(self.path, names)
        self.dtype = _DTYPES[self.file.dtype]
        self._has_map = names is not None
        self._arrays = self.file.arrays()
        self.strays: list[str] = []
        steps: dict[int, DumpStep] = {}
        for array in self._arrays:
            match = re.fullmatch(r"(steps|calls)/(\d+)/(.+)", array, re.DOTALL)
            if match is None:
                self.strays.append(array)
                continue
            group, number, name = match.groups()
            step = steps.setdefault(int(number), DumpStep(int(number)))
            if PART in name if group == "calls" else name not in (*_TOKEN_INPUTS, "inputs_embeds"):
                self._add(step, name, array)
        self.steps = [steps[number] for number in sorted(steps)]
        if not self.steps:
            self._reject("it has no steps: steps/0/input_ids is missing")
        for place, step in enumerate(self.steps):
            if step.number != self.steps[0].number + place:
                self._reject(f"step {step.number - 1} is missing")
            self._read_call(step)

    def _reject(self, cause: str) -> None:
        raise InputError(f"{self.path}: {cause}")

    def _add(self, step: DumpStep, name: str, array: str) -> None:
        step.arrays[name] = array
        module, suffix = re.split(f"(?=[{PART}']|$)", name, maxsplit=1)
        mapped = self.file.translate(module) + suffix
        if self._has_map and mapped in step.by_mapped_name:
            self._reject(f"{step.by_mapped_name[mapped]} and {array} both are {mapped}")
        step.by_mapped_name[mapped] = array

    def _read_call(self, step: DumpStep) -> None:
        ids, mask = (f"steps/{step.number}/{name}" for name in ("input_ids", "attention_mask"))
        shape = self._arrays.get(ids, ([], ""))[0]
        if not 1 <= len(shape) <= 2:
            self._reject(f"{ids} is missing, or is not [batch, tokens]")
        step.batch, step.tokens = [1, *shape][-2:]
        if (array := f"calls/{step.number}/{CALL}") in self._arrays:
            try:
                step.call = json.loads(self.read(array, _MAX_CALL_BYTES).byte().numpy().tobytes())
                keywords = step.call["kwargs"]["dict"]
                _ = step.call["args"]["tuple"], step.call["returns"][:], step.call["training"]
            except (ValueError, KeyError, TypeError, RecursionError) as error:
                self._reject(f"{array} is damaged: {error!r}")
            if any(name.startswith("decoder_") for name in keywords):
                return  # the mask is the encoder's, and says nothing of the decoder's rows
        if mask in self._arrays:
            padding = self.read(mask).reshape(-1, self._arrays[mask][0][-1])[:, -step.tokens :] == 0
            if padding.shape == (step.batch, step.tokens) and padding.any():
                step.padding = padding

    def find(self, step: DumpStep, name: str) -> str | None:
        """The array that holds a module's output."""
        own, mapped = step.arrays.get(name), step.by_mapped_name.get(name)
        if self._has_map:
            return mapped or step.by_mapped_name.get(self.file.translate(name))
        return own or mapped or step.arrays.get(self.file.translate(name))

    def shape(self, array: str) -> list[int]:
        return self._arrays[array][0]

    def storage(self, array: str) -> torch.dtype:
        return _DTYPES[self._arrays[array][1]]

    def read(self, array: str, limit: int = _MAX_ELEMENTS) -> Tensor:
        """In fp64."""
        if array not in self._arrays:
            self._reject(f"{array} is missing")
        if math.prod(self.shape(array)) > limit:
            self._reject(f"{array} has more than {limit} elements")
        return torch.from_numpy(self.file.read(array)).view(self.shape(array))

    def _token_inputs(self, step: DumpStep, masks: list[Tensor]) -> dict[str, Any]:
        """For a dump that an engine wrote, which has no calls."""
        ids, positions = (self.read(f"steps/{step.number}/{name}") for name in _TOKEN_INPUTS[:2])
        ids = ids.long().view(step.batch, step.tokens)
        masks.append(torch.ones_like(ids) if step.padding is None else (~step.padding).long())
        if (by_axis := f"steps/{step.number}/axis_position_ids") in self._arrays:
            positions = self.read(by_axis)
        if positions.ndim < 3:
            positions = positions.view(-1, step.tokens).expand_as(ids)
        return {
            "input_ids": ids,
            "position_ids": positions.long(),
            "attention_mask": torch.cat(masks, 1),
            "use_cache": True,
        }

    def run(self, model: torch.nn.Module) -> Iterator[DumpStep]:
        """Yields each step, and then calls the model as that step was called."""
        reader = CallReader(model)
        masks: list[Tensor] = []
        state: dict[str, Any] = {}
        for step in self.steps:
            yield step
            if step.call is None:
                with outside_run():
                    inputs = self._token_inputs(step, masks)
                ids = inputs.pop("input_ids")
                output = model(ids, **stepping.taken_by(model, inputs), **state)
                state = stepping.carried(model, output)
                continue

            def read(name: str, dtype: torch.dtype, step: DumpStep = step) -> Tensor:
                values = self.read(f"calls/{step.number}/{name}")
                return (torch.view_as_complex(values) if dtype.is_complex else values).to(dtype)

            with outside_run():
                args, kwargs = reader.arguments(step.call, read)
            autocast = step.call.get("autocast")
            dtype = torch.float16 if autocast == "float16" else torch.bfloat16
            with torch.autocast("cpu", dtype, enabled=bool(autocast), cache_enabled=False):
                reader.returned(step.call, model(*args, **kwargs))
