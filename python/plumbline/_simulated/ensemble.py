"""Runs a reference once exactly, and then with rounding until its tensors have their verdicts."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import torch
from torch import Tensor

from plumbline._errors import InputError, describe
from plumbline._simulated.budget import FloatBudget, Judged
from plumbline._simulated.discrete import DiscreteBudget
from plumbline._simulated.precision import Precision
from plumbline._simulated.run import Run, outside_run
from plumbline._simulated.trace import Trace
from plumbline._simulated.wide import is_inexact

# A reference with its inputs. It runs in the given Run, and reports each tensor under a key.
Report = Callable[[Any, Tensor], None]
Program = Callable[[Run, Report], None]
Budget = FloatBudget | DiscreteBudget

# Few members can only err on the strict side by much, so a pass is final, and a failure is tried
# again with more. Past _HOPELESS times the budget, only a jump could still explain it.
_MEMBERS = (3, 12, 32)
_HOPELESS = 4

# Once it has freed a block of this size, glibc keeps twice as much for reuse. Otherwise each member
# would fault its pages in anew, which takes longer than its arithmetic.
torch.empty(31 << 20, dtype=torch.uint8)


class _Enough(BaseException):
    """Ends a run early, whatever exceptions the reference catches."""


def _until_reported(program: Program, run: Run, keys: Iterable[Hashable], take: Report) -> None:
    left = set(keys)

    def report(key: Any, tensor: Tensor) -> None:
        if key in left:
            with outside_run():
                take(key, tensor)
            left.remove(key)
        if not left:
            raise _Enough

    with contextlib.suppress(_Enough):
        program(run, report)


class Ensemble:
    def __init__(self, program: Program, precision: Precision) -> None:
        self.program, self.precision = program, precision
        self.exact = Run(precision)
        self.budgets: dict[Any, Budget] = {}
        self._members = 0
        self._jumping_members = 0
        program(self.exact, self._keep)

    def _keep(self, key: Any, tensor: Tensor) -> None:
        with outside_run():
            value = self.exact.widened(tensor).detach()
            if is_inexact(tensor.dtype) and tensor.dtype.itemsize > 1 and value.numel():
                self.budgets[key] = FloatBudget(value, tensor.dtype)
            else:
                self.budgets[key] = DiscreteBudget(value, tensor.dtype, self.exact)

    def _add_member(self, keys: list[Any], seed: int, jumps: bool) -> None:
        run = Run(self.precision, seed, self.exact, jumps)

        def take(key: Any, tensor: Tensor) -> None:
            if tensor.shape == self.budgets[key].shape:  # it may have routed other tokens there
                self.budgets[key].add(run.widened(tensor).detach(), run)

        try:
            _until_reported(self.program, run, keys, take)
        except (RuntimeError, IndexError, ValueError, AssertionError) as error:
            if not self.exact.decisions:  # else it crossed a tie that the reference relies on
                raise InputError(f"the reference fails when rounded: {describe(error)}") from error

    def judge(self, keys: Iterable[Any], actual: Callable[[Any], Tensor]) -> dict[Any, Judged]:
        results: dict[Any, Judged] = {}
        open_keys = list(keys)
        can_jump = bool(self.exact.decisions)
        for members in _MEMBERS:
            while open_keys and self.exact.rounds and self._members < members:
                self._add_member(open_keys, self._members, jumps=False)
                self._members += 1
            while open_keys and results and can_jump and self._jumping_members < members:
                self._jumping_members += 1
                self._add_member(open_keys, _MEMBERS[-1] + self._jumping_members, jumps=True)
            limit = _HOPELESS if results and not can_jump else float("inf")
            results |= {key: self.budgets[key].judge(actual(key)) for key in open_keys}
            open_keys = [k for k in open_keys if 1 < results[k].verdict.error_over_budget <= limit]
        return results

    def trace(self, key: Any) -> Trace:
        """The ops that lead to one tensor."""
        run = Run(self.precision)
        trace = run.trace = Trace()
        _until_reported(self.program, run, [key], lambda _, tensor: trace.end_at(tensor))
        return trace
