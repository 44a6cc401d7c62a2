"""The verdict on integers, booleans and fp8 codes, which are right or wrong but for near ties."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from plumbline import _native
from plumbline._simulated.budget import Judged, as_rows
from plumbline._simulated.decisions import Decision
from plumbline._simulated.run import Run


def _wrong_choices(decision: Decision, indices: Tensor, actual: Tensor) -> Tensor:
    """A choice is right if its score is as good as the reference's, within both scores' errors."""
    dim = decision.dim
    scores = decision.exact if decision.exact.ndim == indices.ndim else decision.exact.flatten()
    error = torch.zeros_like(scores) if decision.error is None else decision.error.view_as(scores)
    slack = 2 * error.maximum(error.median(dim, keepdim=True).values)
    actual = actual.reshape(indices.shape)
    chosen = actual.clamp(0, scores.size(dim) - 1).long()
    in_order, places = chosen.sort(dim)
    repeats = in_order.diff(dim=dim, prepend=in_order.narrow(dim, 0, 1) - 1) == 0
    invalid = (chosen != actual) | torch.zeros_like(repeats).scatter(dim, places, repeats)
    if not decision.ordered:
        chosen, indices = (
            each.gather(dim, scores.gather(dim, each).argsort(dim)) for each in (chosen, indices)
        )
    gap = (scores.gather(dim, chosen) - scores.gather(dim, indices)).abs()
    return invalid | (gap > slack.gather(dim, chosen) + slack.gather(dim, indices))


class DiscreteBudget:
    def __init__(self, value: Tensor, dtype: torch.dtype, exact: Run) -> None:
        self.shape, self.dtype = value.shape, dtype
        self.value = as_rows(value).clone()
        self.rows = len(self.value)
        self._choices = [each for each in exact.decisions.values() if each.indices is not None]
        self._others: list[tuple[Tensor, Tensor]] = []  # where a member differs, and its values
        self._most_flips = 0
        # What lies between two codes or counts resembles them, unlike what lies between indices.
        self.has_sizes = dtype.is_floating_point or not self._choices

    def add(self, member: Tensor, run: Run) -> None:
        places = (member.flatten() != self.value.flatten()).nonzero().flatten()
        self._others.append((places, member.flatten()[places]))
        if not run.jumps:
            self._most_flips = max(self._most_flips, len(places))

    def _wrong(self, y: Tensor) -> Tensor:
        value = self.value.flatten()
        for choice in reversed(self._choices):
            if choice.indices is not None and torch.equal(choice.indices.flatten(), value.long()):
                return _wrong_choices(choice, choice.indices, y).flatten()
        wrong = (y != value) & ~(y.isnan() & value.isnan())
        flips = int(wrong.sum())
        if self.has_sizes and flips > 3 * self._most_flips + 6 * math.sqrt(self._most_flips) + 8:
            return wrong
        for places, others in self._others:
            low, high = others.minimum(value[places]), others.maximum(value[places])
            own = y[places]
            wrong[places] &= ~((low <= own) & (own <= high)) if self.has_sizes else own != others
        return wrong

    def value_and_deviation(self, actual: Tensor) -> tuple[Tensor, Tensor]:
        if not self.dtype.is_floating_point:
            return self.value.double(), torch.ones(())
        sizes = as_rows(actual.double()).abs().nan_to_num()
        return self.value, sizes / 8 + torch.finfo(self.dtype).tiny

    def judge(self, actual: Tensor) -> Judged:
        y = (actual.double() if actual.is_floating_point() else actual).flatten()
        wrong = self._wrong(y) if y.numel() else y.bool()
        verdict = _native.Verdict()
        verdict.elements = y.numel()
        if wrong.any():
            place = int(wrong.nonzero()[0])
            verdict.error_over_budget = math.inf
            verdict.test = f"{int(wrong.sum())} of {y.numel()} elements differ beyond near ties"
            verdict.worst = (
                *divmod(place, self.value.shape[1]),
                float(y[place]),
                float(self.value.flatten()[place]),
                0.0,
            )
        return Judged(verdict, y.numel())
