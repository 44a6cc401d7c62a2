"""What the members say of one tensor, and its verdict."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from plumbline import _native
from plumbline._simulated.precision import U, format_of
from plumbline._simulated.run import Run
from plumbline._simulated.wide import wide_dtype


@dataclass
class Judged:
    verdict: _native.Verdict
    elements: int  # that had a finite value and budget
    blunt: bool = False  # zeros would pass too


def as_rows(tensor: Tensor) -> Tensor:
    if tensor.is_complex():
        tensor = torch.view_as_real(torch.atleast_1d(tensor.resolve_conj())).flatten(-2)
    width = next((size for size in reversed(tensor.shape) if size > 1), 1)
    return tensor.reshape(-1, width).resolve_neg().contiguous()


def wide(tensor: Tensor) -> Tensor:
    return tensor.to(wide_dtype(tensor.dtype))


class FloatBudget:
    has_sizes = True

    def __init__(self, value: Tensor, dtype: torch.dtype) -> None:
        self.shape, self.dtype = value.shape, dtype
        rows = as_rows(value)
        self.rows, self._width = rows.shape
        self._native = _native.SimulatedBudget(rows.numpy())

    def add(self, member: Tensor, run: Run) -> None:
        self._native.add(as_rows(member).numpy(), run.jumps)

    def _facts(self, actual: Tensor) -> Any:
        compute, storage = ((*format_of(d), torch.finfo(d).max) for d in (self.dtype, actual.dtype))
        # The members err as fp32 does. An fp64 result is up against a value that errs as it does.
        scale = min(2 * max(compute[0], storage[0]) / U, 1)
        return as_rows(wide(actual)).numpy(), compute, storage, scale

    def judge(self, actual: Tensor) -> Judged:
        return Judged(*self._native.judge(self._facts(actual)))

    def map_errors(self, actual: Tensor, sequences: int, diagnosis: _native.Diagnosis) -> None:
        self._native.map_errors(self._facts(actual), sequences, diagnosis)

    def value_and_deviation(self, actual: Tensor) -> tuple[Tensor, Tensor]:
        """As rows. On that scale, other programs' results are compared with `actual`."""
        value, variance = torch.empty(2, self.rows, self._width, dtype=torch.float64)
        self._native.write(value.numpy(), variance.numpy())
        roundoff = max(format_of(self.dtype)[0], format_of(actual.dtype)[0], U)
        own = roundoff * as_rows(wide(actual)).nan_to_num(0, 0, 0)
        gap = max(format_of(self.dtype)[1], format_of(actual.dtype)[1], 1e-38)
        return value, (variance + own.square()).sqrt() + gap
