"""The verdict on tensors that should be what a PyTorch function or module returns."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from plumbline._errors import InputError
from plumbline._simulated.budget import Judged
from plumbline._simulated.causes import Inquiry
from plumbline._simulated.ensemble import Ensemble, Report
from plumbline._simulated.findings import caveats, native_diagnosis
from plumbline._simulated.precision import Precision
from plumbline._simulated.run import Run, outside_run, storage_id
from plumbline._simulated.state import as_tensor, attributes_restored, fresh_arguments, modules_of
from plumbline._simulated.wide import is_inexact, tensors_in
from plumbline._verdict import Verdict


def _named_leaves(tree: Any, name: str = "output") -> Iterator[tuple[str, Any]]:
    if isinstance(tree, Mapping):
        for key, item in tree.items():
            yield from _named_leaves(item, f"{name}[{key!r}]")
    elif isinstance(tree, tuple | list):
        for place, item in enumerate(tree):
            yield from _named_leaves(item, f"{name}[{place}]")
    elif isinstance(tree, int | float) or hasattr(tree, "__array__"):
        yield name, tree


def _gradients(outputs: Any, inputs: Any) -> Iterator[tuple[str, Tensor]]:
    """Of the outputs' sum under fixed random weights, for each input that requires one."""
    leaves = {name: x for name, x in _named_leaves(inputs, "inputs") if _needs_gradient(x)}
    ys = [y for _, y in _named_leaves(outputs) if _needs_gradient(y)]
    if not leaves or not ys:
        raise InputError("gradients=True needs an input and an output that require a gradient")
    draws = torch.Generator().manual_seed(0)
    with outside_run():  # bf16 makes them the same in any dtype
        weights = [torch.randn(y.shape, generator=draws).bfloat16().to(y.dtype) for y in ys]
    weights = [weight.to(y.device) for weight, y in zip(weights, ys, strict=True)]
    found = torch.autograd.grad(ys, list(leaves.values()), weights, True, allow_unused=True)
    for (name, x), gradient in zip(leaves.items(), found, strict=True):
        yield f"the gradient of {name}", torch.zeros_like(x) if gradient is None else gradient


def _needs_gradient(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def _program(
    reference: Callable[..., Any], arguments: Any, gradients: bool, run: Run, report: Report
) -> None:
    inputs, keywords = fresh_arguments(arguments)
    given = [*_named_leaves(inputs, "inputs"), *_named_leaves(keywords, "keywords")]
    versions = {name: x._version for name, x in given if isinstance(x, Tensor)}
    with attributes_restored(modules_of(reference, arguments)), run.running(), torch.enable_grad():
        outputs = reference(*inputs, **keywords)
        returned = list(_named_leaves(outputs))
        for name, y in returned:
            report(name, y if isinstance(y, Tensor) else torch.as_tensor(y))
        for name, x in given:
            written = name in versions and x._version != versions[name]
            if written and all(x is not y for _, y in returned):
                report(name, x)
        for name, gradient in (
            _gradients(outputs, (*inputs, *keywords.values())) if gradients else ()
        ):
            report(name, gradient)


def _paired(actual: dict[str, Tensor], names: list[str]) -> dict[str, Tensor]:
    """By name if each has its counterpart, as in dicts of any order, and otherwise by place."""
    returned = [name for name in names if not name.startswith(("inputs", "keywords"))]
    if set(actual) == set(returned) or ("['" in "".join(actual) and set(actual) < set(returned)):
        return actual
    keyed = all("['" in "".join(side) for side in (actual, returned))
    for candidates in (returned, names):
        if len(actual) == len(candidates) and not keyed:
            return dict(zip(candidates, actual.values(), strict=True))
    raise InputError(
        f"`actual` has {', '.join(actual) or 'no tensor'}, "
        f"but the reference gives {', '.join(names) or 'no tensor'}"
    )


def _spelled(dtype: torch.dtype, shape: Sequence[int]) -> str:
    return f"{str(dtype).removeprefix('torch.')}{list(shape)}"


def _failure(name: str, judged: Judged, shape: torch.Size) -> str:
    verdict = judged.verdict
    row, channel, actual, expected, allowed = verdict.worst
    width = next((size for size in reversed(shape) if size > 1), 1)
    flat = min(row * width + channel, math.prod(shape) - 1)
    index = [int(i) for i in torch.unravel_index(torch.tensor(flat), shape)] if shape else []
    summary = f"error is {verdict.error_over_budget:.3g} times its budget ({verdict.test})"
    if verdict.non_finite:
        summary = f"{verdict.non_finite} of {verdict.elements} elements differ in being finite"
    elif math.isinf(verdict.error_over_budget):
        return f"{name}: {verdict.test}; first at {index}: {actual:g}, expected {expected:g}"
    values = f"{actual:.8g}, expected {expected:.8g} +- {allowed:.2g}"
    return f"{name}: {summary}; worst at {index}: {values}"


def judge_function(
    actual: Any,
    reference: Callable[..., Any],
    inputs: Sequence[Any],
    keywords: dict[str, Any],
    rounding: str,
    gradients: bool,
) -> Verdict:
    leaves = dict(_named_leaves(actual))
    if gradients:
        leaves |= dict(_gradients(actual, (*inputs, *keywords.values())))
    tensors = {name: as_tensor(value) for name, value in leaves.items()}
    operands = list(tensors_in((inputs, keywords)))
    precision = Precision.declared(rounding, [x.dtype for x in (*tensors.values(), *operands)])
    program = functools.partial(_program, reference, (tuple(inputs), keywords), gradients)
    ensemble = Ensemble(program, precision)
    budgets = ensemble.budgets
    tensors = _paired(tensors, list(budgets))
    for name, y in tensors.items():
        own = budgets[name]
        if y.shape != own.shape or y.is_complex() != own.dtype.is_complex:
            found, expected = _spelled(y.dtype, y.shape), _spelled(own.dtype, own.shape)
            return Verdict(
                "wrong", math.inf, f"{name} is {found}, but the reference's is {expected}"
            )
        if not is_inexact(y.dtype) and is_inexact(own.dtype):
            tensors[name] = y.to(own.dtype)

    results = ensemble.judge(tensors, tensors.__getitem__)
    over_budget = max((each.verdict.error_over_budget for each in results.values()), default=0.0)
    wrong = [name for name, each in results.items() if not each.verdict.passed]
    judged = sum(each.elements for each in results.values())
    total = sum(y.numel() for y in tensors.values())
    notes, obstacle = caveats(ensemble.exact, bool(wrong))
    notes += [f"{name} was not given, and is not judged" for name in budgets if name not in tensors]
    narrower = [
        f"; {name} is {_spelled(y.dtype, y.shape)}, narrower than the reference's"
        for name, y in tensors.items()
        if is_inexact(y.dtype) and y.dtype.itemsize < budgets[name].dtype.itemsize
    ]
    if not wrong and total and not judged:
        obstacle = "the reference has no finite value with a finite budget"
    elif not wrong and all(each.blunt or not each.elements for each in results.values()) and total:
        obstacle = "rounding alone can change the results so much that zeros would pass too"
    if obstacle:
        return Verdict("not judged", over_budget, obstacle, notes)
    if not wrong:
        summary = f"{judged} of {total} elements judged, using {over_budget:.0%} of their budget"
        notes += [] if total else ["the tensors are empty, so only their shapes were compared"]
        return Verdict("passed", over_budget, summary + "".join(narrower), notes)

    if not ensemble.exact.rounds and is_inexact(budgets[wrong[0]].dtype):
        notes.append("no PyTorch op of the reference rounds; NumPy's rounding is not simulated")
    given = {storage_id(x) for x in tensors_in(list(leaves.values()))}
    if any(storage_id(x) in given for x in operands):
        notes.append("`actual` lies in an input: give the reference a copy from before the call")
    name = wrong[0]
    trace = ensemble.trace(name)
    tensors[name] = tensors[name].clone()  # the search may run after the caller has changed it
    weights = {
        path: weight
        for module in modules_of(reference)
        for path, weight in (*module.named_parameters(), *module.named_buffers())
    }

    def diagnose() -> tuple[list[str], list[str]]:
        inquiry = Inquiry(trace, precision, budgets[name], tensors[name])
        found = inquiry.diagnose(results[name].verdict.error_over_budget, weights)
        told = native_diagnosis(found, budgets[name], tensors[name])
        return [f"{text} [{cause}]" for cause, text in found.causes], [
            told.summary,
            told.pattern.replace("token", "row"),
        ]

    summary = "\n".join(_failure(each, results[each], tensors[each].shape) for each in wrong)
    return Verdict("wrong", over_budget, summary, notes, diagnose)
