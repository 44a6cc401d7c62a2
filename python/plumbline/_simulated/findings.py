"""What a simulation found, in the harness's terms."""

from __future__ import annotations

from torch import Tensor

from plumbline import _native
from plumbline._simulated.budget import FloatBudget
from plumbline._simulated.causes import Diagnosis
from plumbline._simulated.ensemble import Budget
from plumbline._simulated.run import Run


def caveats(exact: Run, wrong: bool) -> tuple[list[str], str | None]:
    """Notes for the user, and why there can be no verdict, if there cannot."""
    if exact.random_ops:
        ops = ", ".join(sorted(exact.random_ops))
        return [], f"the reference draws random numbers ({ops}); is a module missing eval()?"
    if not exact.unmodelled:
        return [], None
    lacking = f"no error model for {', '.join(sorted(exact.unmodelled))}"
    if wrong:
        return [], f"{lacking}, and the result is further off than one rounding there explains"
    return [f"{lacking}: the result is right even if that rounds only once"], None


def native_diagnosis(
    found: Diagnosis, budget: Budget, actual: Tensor, sequences: int = 1
) -> _native.Diagnosis:
    diagnosis = _native.Diagnosis(
        found.causes, found.rivals, found.undeclared_rounding, found.advice
    )
    if isinstance(budget, FloatBudget):
        budget.map_errors(actual, sequences, diagnosis)
    return diagnosis
