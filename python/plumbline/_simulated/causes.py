"""Names a wrong tensor's cause: the neighbour of the reference under which it would be right."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from plumbline._errors import InputError
from plumbline._simulated.budget import as_rows, wide
from plumbline._simulated.ensemble import Budget, Ensemble, Report
from plumbline._simulated.neighbours import Changes, Neighbour, neighbours
from plumbline._simulated.precision import Precision
from plumbline._simulated.run import Run
from plumbline._simulated.trace import Trace

# In the elements that the replays compute: a count, so that every host names the same cause.
_MOST_WORK = 2e9
_WORK_OF_AN_OP = 20_000
# Against a fit by accident: the elements that it must move, or else the bits that it must predict.
_LEAST_MOVED = 24
_LEAST_BITS = 16
_FITTING_COSTS = 1.1  # a neighbour with a fitted number must be this much closer than one without
_AS_GOOD = 1.03
_MOST_ALIKE_SHOWN = 2

# What a changed program may raise, such as for shapes that no longer fit.
_BROKEN = (RuntimeError, LookupError, TypeError, ValueError, AssertionError, ArithmeticError)


@dataclass
class Diagnosis:
    causes: list[tuple[str, str]] = field(default_factory=list)  # an id, and what it matches
    rivals: list[tuple[str, str]] = field(default_factory=list)  # fit alike, so none is claimed
    undeclared_rounding: list[str] = field(default_factory=list)
    advice: str = ""


@dataclass
class _Fit:
    neighbour: Neighbour
    number: float
    residual: Tensor  # in deviations

    def __post_init__(self) -> None:
        self.misfit = float(self.residual.square().mean())
        self.score = (self.misfit + 1e-6) * (1 if self.neighbour.start is None else _FITTING_COSTS)

    def text(self) -> str:
        line = f" ({self.neighbour.line})" if self.neighbour.line else ""
        return self.neighbour.text(self.number) + line


class Inquiry:
    """`shown` takes the reference's tensor to what `actual` holds of it."""

    def __init__(
        self,
        trace: Trace,
        precision: Precision,
        budget: Budget,
        actual: Tensor,
        shown: Callable[[Tensor], Tensor] = lambda tensor: tensor,
    ) -> None:
        self._trace, self._precision, self._budget = trace, precision, budget
        self._actual, self._shown = actual, shown
        self._target = as_rows(wide(actual))
        self._value, self._deviation = budget.value_and_deviation(actual)
        self._work = 0.0
        self._work_of_a_replay = sum(
            _WORK_OF_AN_OP + sum(math.prod(slot.shape) for slot in step.results)
            for step in trace.steps
        )

    def _program(self, changes: Changes, run: Run, report: Report) -> None:
        with run.running(), torch.no_grad():
            report(None, self._shown(self._trace.replay(changes)))

    def _residual_of(self, value: Tensor) -> Tensor:
        if not self._budget.has_sizes:
            return (value != self._target).double()
        residual = (value - self._target).div_(self._deviation)
        if not residual.sum().isfinite():
            agree = (value == self._target) | (value.isnan() & self._target.isnan())
            residual = residual.nan_to_num(1e30, 1e30, -1e30).masked_fill(agree, 0)
        return residual.clamp_(-1e30, 1e30)

    def _try(self, neighbour: Neighbour, number: float = 0) -> _Fit | None:
        run, results = Run(self._precision), []
        with contextlib.suppress(*_BROKEN):
            self._program(neighbour.changes(number), run, lambda _, y: results.append(y))
        self._work += self._work_of_a_replay + run.flops / 20
        if not results or results[0].shape != self._actual.shape:
            return None
        return _Fit(neighbour, number, self._residual_of(as_rows(wide(run.widened(results[0])))))

    def _fitted(self, neighbour: Neighbour, start: _Fit) -> _Fit:
        """By the secant form of Gauss-Newton, and then rounded as far as the evidence allows."""
        guesses = (self._try(neighbour, guess) for guess in neighbour.guesses)
        best = min([start, *filter(None, guesses)], key=lambda fit: fit.misfit)
        other = self._try(neighbour, best.number * 1.01 or 1e-6)
        for turn in range(16):
            if other is None:
                break
            best, other = sorted((best, other), key=lambda fit: fit.misfit)
            change = other.residual - best.residual
            slope = float((change * best.residual).sum())
            curvature = float(change.square().sum())
            gain = slope**2 / (curvature or math.inf) / best.residual.numel()
            if gain <= 1e-4 * best.misfit or (turn > 2 and best.misfit - gain > 0.9 * start.misfit):
                break
            step = -slope / curvature * (other.number - best.number)
            crosses_zero = (best.number + step) * best.number < 0 and neighbour.cause == "constant"
            other = self._try(neighbour, best.number + step)
            if crosses_zero and (other is None or other.misfit > best.misfit):
                other = self._try(neighbour, best.number / 10)
        if other is not None and other.misfit < best.misfit:
            best = other
        if best.misfit < 0.9 * start.misfit:
            limit = best.misfit * (1.02 + 9 / best.residual.numel()) + 1e-3
            for number in (0.0, *(float(f"{best.number:.{digits}g}") for digits in range(1, 8))):
                plain = self._try(neighbour, number)
                if plain and plain.misfit <= limit:
                    return _Fit(neighbour, number, best.residual)
        return best

    def _over_budget(self, changes: Changes, precision: Precision) -> float:
        try:
            ensemble = Ensemble(lambda run, report: self._program(changes, run, report), precision)
            judged = ensemble.judge([None], lambda _: self._actual)[None]
        except (InputError, *_BROKEN):
            return math.inf
        return math.inf if judged.blunt else float(judged.verdict.error_over_budget)

    def _closest(self, weights: dict[str, Tensor], diagnosis: Diagnosis) -> list[_Fit]:
        """The neighbours that are nearer than the reference, and about as near as any."""
        own = self._residual_of(self._value)
        misfit = float(own.square().mean())
        error = (self._value - self._target).nan_to_num(0, 0, 0).norm()
        small_error = bool(error < self._target.nan_to_num(0, 0, 0).norm() / 16)
        fits: list[_Fit] = []
        for neighbour in neighbours(self._trace, weights, small_error):
            if self._work > _MOST_WORK:
                diagnosis.advice = "use smaller inputs: the search for a cause was cut short"
                break
            if neighbour.start is None:
                fit = self._try(neighbour)
            else:
                fit = self._fitted(neighbour, _Fit(neighbour, neighbour.start, own))
            if fit is None or fit.misfit > 0.9 * misfit:
                continue
            moved = int((fit.residual != own).sum()) - (neighbour.start is not None)
            bits = moved * math.log2((misfit + 1) / (fit.misfit + 1)) / 2
            if moved >= _LEAST_MOVED or bits >= _LEAST_BITS:
                limit = _AS_GOOD * min(each.score for each in [fit, *fits])
                fits = [each for each in [*fits, fit] if each.score <= limit]
        # An output factor stands in for any constant that scales the output.
        return sorted(fits, key=lambda fit: fit.neighbour.cause == "output_factor")

    def diagnose(self, over_budget: float, weights: dict[str, Tensor]) -> Diagnosis:
        diagnosis = Diagnosis()
        if (self._value.isfinite() & ~self._target.isfinite()).any():
            return Diagnosis([("non_finite", "NaN or infinity from finite inputs")])
        # Many changes give zeros, and so does a kernel that never ran.
        fits = self._closest(weights, diagnosis) if self._target.any() else []
        best = fits[0] if fits else None
        left = (
            self._over_budget(best.neighbour.changes(best.number), self._precision) if best else 2
        )
        if best and left <= min(1, over_budget / 2):
            # Changes in different places can make the same function.
            apart = [float((fit.residual - best.residual).square().mean()) for fit in fits]
            if max(apart) <= best.misfit / 50 + 1e-6:
                alike = list(dict.fromkeys(fit.text() for fit in fits))[: _MOST_ALIKE_SHOWN + 1]
                text = "the reference with " + ", or equally with ".join(alike)
                diagnosis.causes = [(best.neighbour.cause, text)]
            else:
                rivals = fits[: _MOST_ALIKE_SHOWN + 1]
                diagnosis.rivals = [
                    (fit.neighbour.cause, f"the reference with {fit.text()}") for fit in rivals
                ]
            return diagnosis
        own = self._precision
        for point, wider in {
            "eager": replace(own, every_op=bool(own.narrow) or own.every_op, operands=True),
            "tf32": replace(own, tf32=not own.narrow or own.tf32),
        }.items():
            if wider != own and self._over_budget({}, wider) <= 1:
                diagnosis.undeclared_rounding.append(point)
        return diagnosis
