"""The verdict on a dump, with any torch.nn.Module as the reference."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Iterator

import torch

from plumbline import _native
from plumbline._errors import InputError, describe
from plumbline._simulated.budget import Judged
from plumbline._simulated.causes import Inquiry
from plumbline._simulated.dump import Dump
from plumbline._simulated.ensemble import Ensemble
from plumbline._simulated.findings import caveats, native_diagnosis
from plumbline._simulated.precision import Precision
from plumbline._simulated.run import Run
from plumbline._simulated.walk import Key, Walk

_MOST_LISTED = 3


@contextlib.contextmanager
def _weights_in(model: torch.nn.Module, dtype: torch.dtype) -> Iterator[bool]:
    """Says whether they had to be converted. Buffers stay, as they do when a model is loaded."""
    weights = [weight for weight in model.parameters() if weight.is_floating_point()]
    if any(weight.is_meta for weight in weights):
        raise InputError("the model has no values for its weights: they are on the meta device")
    converts = bool(weights) and all(weight.dtype != dtype for weight in weights)
    before = [(weight, weight.data) for weight in weights if converts]
    try:
        for weight, data in before:
            weight.data = data.to(dtype)
        yield converts
    finally:
        for weight, data in before:
            weight.data = data


def _row_of(name: str) -> tuple[str, int | None]:
    """A layer is the first numbered module on a path."""
    layer = re.match(r"((?:[^.]+\.)*?(\d{1,9}))(?=[.#']|$)", name)
    return (layer[1], int(layer[2])) if layer else (re.split("[#']", name)[0], None)


def _shortfall(walk: Walk, judged: set[Key]) -> str | None:
    """What comes before the first layer, such as an embedding, says nothing of the model."""
    layered = any(_row_of(name)[1] is not None for _, name in walk.places)
    started: set[int] = set()
    steps = {step.number for step in walk.dump.steps}
    for number, name in walk.places:
        if not layered or _row_of(name)[1] is not None:
            started.add(number)
        if number in started and (number, name) in judged:
            steps.discard(number)
    if not steps:
        return None
    return f"step {min(steps)} has no tensor of the model's layers that could be judged"


def _blame(
    report: _native.VerifyReport, walk: Walk, ensemble: Ensemble, key: Key, judged: Judged
) -> None:
    place, budget, actual = walk.places[key], ensemble.budgets[key], walk.actual(key)
    trace = ensemble.trace(key)
    replay = Run(ensemble.precision)
    with replay.running(), torch.no_grad():
        trace.replay({})
    replay.random_ops = ensemble.exact.random_ops
    if obstacle := caveats(replay, wrong=True)[1]:
        report.shortfall = f"{key[1]} at step {key[0]}: {obstacle}"
        return
    weights = dict((*walk.model.named_parameters(), *walk.model.named_buffers()))
    inquiry = Inquiry(trace, ensemble.precision, budget, actual)
    found = inquiry.diagnose(judged.verdict.error_over_budget, weights)
    rows = budget.rows
    sequences = place.step.batch if rows % place.step.batch == 0 else 1
    also = ["a module before it that the dump does not have"] if place.span else []
    if place.computed_by is not None:
        also.append(f"the code of {place.computed_by or 'the model'} that computes its input")
    diagnosis = native_diagnosis(found, budget, actual, sequences)
    per_token = rows == math.prod(actual.shape[:2]) and place.has_token_rows(actual.shape)
    report.blame_last(rows // sequences if per_token else 0, diagnosis, ", or ".join(also))


def _unjudged_notes(walk: Walk) -> list[str]:
    used = {id(w) for path in walk.ran for w in walk.model.get_submodule(path).parameters(False)}
    idle = [
        path
        for path, module in walk.model.named_children()
        if not any(f"{ran}.".startswith(f"{path}.") for ran in walk.ran)
        and any(id(weight) not in used for weight in module.parameters())
    ]
    return [f"No recorded call ran {', '.join(idle[:_MOST_LISTED])}."] if idle else []


def verify_module(model: torch.nn.Module, name: str, dump: Dump) -> _native.VerifyReport:
    autocast = dump.steps[0].call and dump.steps[0].call.get("autocast")
    narrow = {"float16": torch.float16, "bfloat16": torch.bfloat16}.get(str(autocast), dump.dtype)
    walk = Walk(model, dump)
    with contextlib.nullcontext(False) if autocast else _weights_in(model, dump.dtype) as converted:
        try:
            ensemble = Ensemble(walk, Precision.declared(dump.file.rounding, [narrow]))
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"the model fails on the dump's inputs: {describe(error)}") from error
        results = ensemble.judge(ensemble.budgets, walk.actual)

        tokens = [step.tokens for step in dump.steps if step.takes_tokens()]
        report = _native.VerifyReport(name, dump.path, dump.file, dump.steps[0].batch, tokens)
        judged = {key for key, each in results.items() if each.elements and not each.blunt}
        judged |= {key for key, each in results.items() if not each.verdict.passed}
        first = next((key for key in results if not results[key].verdict.passed), None)
        for key, place in walk.places.items():
            verdict = results[key].verdict if key in judged else None
            blunt = "rounding alone could make zeros of it, or it has no finite value"
            note = "" if verdict else place.note or blunt
            report.add(key[0], key[1], *_row_of(key[1]), place.span, verdict, note)
            if key == first:
                _blame(report, walk, ensemble, key, results[key])

    notes, obstacle = caveats(ensemble.exact, wrong=False)
    report.shortfall = report.shortfall or obstacle or _shortfall(walk, judged)
    known = {dump.find(place.step, own) for (_, own), place in walk.places.items()}
    unknown = {
        own for step in dump.steps for own, array in step.arrays.items() if array not in known
    }
    report.unknown_tensors = sorted({own.rstrip("'") for own in unknown} | set(dump.strays))
    report.notes = [
        *report.notes,
        f"The reference is the PyTorch module {type(model).__name__}, with simulated rounding.",
        *([f"Its weights were rounded to the dump's {dump.file.dtype}."] if converted else []),
        *(f"There is {note}." for note in notes if first is None),
        *_unjudged_notes(walk),
    ]
    return report
