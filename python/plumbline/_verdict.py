"""`judge` and `assert_matches`."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from plumbline._errors import InputError, require


class Verdict:
    """True if `ok`. As a string, it explains itself."""

    def __init__(
        self,
        status: str,
        error_over_budget: float,
        summary: str,
        notes: Sequence[str] = (),
        diagnose: Callable[[], tuple[list[str], list[str]]] | None = None,
        causes: Sequence[str] = (),
    ) -> None:
        self.status = status  # "passed", "wrong" or "not judged"
        self.error_over_budget = error_over_budget
        self.notes = list(notes)
        self._summary = summary
        # The search for a cause costs more than the verdict, so it waits until it is asked for.
        # It gives the causes, and the lines that explain the failure.
        self._diagnose = functools.cache(diagnose) if diagnose else None
        self._causes = list(causes)

    @property
    def ok(self) -> bool:
        return self.status == "passed"

    @property
    def causes(self) -> list[str]:
        return self._diagnose()[0] if self._diagnose else self._causes

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return f"<{self.status}: {self._summary.splitlines()[0]}>"

    def __str__(self) -> str:
        lines = f"{self.status}: {self._summary}".splitlines()
        if self._diagnose:
            lines += filter(None, self._diagnose()[1])
        return "\n  ".join([*lines, *(f"note: {note}" for note in self.notes)])


def rounding_text(rounding: str | Sequence[str]) -> str:
    from plumbline import _native

    text = rounding if isinstance(rounding, str) else "+".join(rounding) or "none"
    _native.rounding_bits(text)
    return text


def judge(
    actual: Any,
    reference: Callable[..., Any] | str,
    /,
    *inputs: Any,
    rounding: str | Sequence[str] = "eager",
    gradients: bool = False,
    **keywords: Any,
) -> Verdict:
    """Whether rounding explains how `actual` differs from `reference(*inputs, **keywords)`.

    `actual` is a tensor, an array, or a tuple or dict of them. `reference` is a PyTorch function
    or module, or the name of a built-in op with its operands as keywords. Under "eager" `rounding`
    each of its ops may round to its dtype; under "fused" only the outputs and the operands of
    products may. `gradients` also differentiates both sides by each input that requires it.
    """
    require("torch")
    if isinstance(reference, str):
        from plumbline._built_in import judge_built_in

        if inputs or gradients:
            raise InputError(f"the built-in op {reference} takes its operands, as keywords, alone")
        return judge_built_in(actual, reference, keywords, rounding_text(rounding))
    if not callable(reference):
        raise InputError(
            "the reference must be a function or a module, followed by its inputs: "
            f"a {type(reference).__name__} does not say how it may be rounded"
        )
    from plumbline._simulated.function import judge_function

    return judge_function(actual, reference, inputs, keywords, rounding_text(rounding), gradients)


def assert_matches(
    actual: Any, reference: Callable[..., Any] | str, /, *inputs: Any, **options: Any
) -> None:
    """Raises AssertionError unless `judge` passes it, and warns of whatever limits a pass."""
    __tracebackhide__ = True
    verdict = judge(actual, reference, *inputs, **options)
    if not verdict.ok:
        raise AssertionError(str(verdict))
    for note in verdict.notes:
        warnings.warn(note, stacklevel=2)
