"""Checks and sweeps that run in this process."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from plumbline._arguments import arguments_by_op
from plumbline._backend import Backend
from plumbline._errors import InputError
from plumbline._files import nameless_file
from plumbline._kernels import UserKernel, backends_of, kernels_of

# A decorated function, or the name of a back end.
Subject = Callable[..., Any] | str
Record = dict[str, Any]
PathLike = str | os.PathLike[str]

_FAILURES_SHOWN = 3
_MAX_SEED = 1 << 53
_MAX_SECONDS = 3600
_MAX_THREADS = 4096


@dataclass(frozen=True, repr=False)
class CheckResult:
    """True if `ok`. As a string, it explains the first failures."""

    cases: list[Record]

    @property
    def failures(self) -> list[Record]:
        return [case for case in self.cases if case["status"] in ("wrong", "errored")]

    @property
    def ok(self) -> bool:
        """No case failed, and at least one ran."""
        return not self.failures and any(case["status"] == "passed" for case in self.cases)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        """One line, since pytest cuts a longer one short."""
        counts, *details = str(self).splitlines()
        return f"<{'; '.join([counts, *map(str.strip, details[1:2])])}>"

    def __str__(self) -> str:
        counts = Counter(case["status"] for case in self.cases)
        lines = [", ".join(f"{count} {status}" for status, count in sorted(counts.items()))]
        for case in [] if self.ok else (self.failures or self.cases)[:_FAILURES_SHOWN]:
            axes = " ".join(f"{axis}={value}" for axis, value in case["params"].items())
            lines += [f"{case['status']}: {case['suite']} {axes}", f"  {case['reason']}"]
            if case.get("replay"):
                lines.append(f"  smallest, for `bench check --case`: {case['replay']}")
        return "\n".join(lines)


def _listed(values: Any) -> list[Any]:
    many = isinstance(values, Iterable) and not isinstance(values, str)
    return list(values) if many else [values]


@contextlib.contextmanager
def _using_threads(threads: int | None) -> Iterator[None]:
    from plumbline import _native

    if threads is None:
        yield
        return
    if type(threads) is not int or not 1 <= threads <= _MAX_THREADS:
        raise InputError(f"threads must be a whole number from 1 to {_MAX_THREADS}")
    before = _native.threads()
    try:
        _set_threads(threads)
        yield
    finally:
        _set_threads(before)


def _set_threads(count: int) -> None:
    from plumbline import _native

    _native.set_threads(count)
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(count)


def _mark_best(cases: list[Record], parameters: dict[str, dict[str, Any]]) -> None:
    """Of a kernel's settings, the fastest on each case among those that are right on it."""
    seen = set()
    for case in sorted(cases, key=lambda case: case.get("median_s") or 0):
        case["parameters"] = parameters[case["backend"]]
        rivals = (case["index"], case["backend"].partition("[")[0])
        if case["status"] == "passed" and case.get("median_s"):
            case["best"] = rivals not in seen
            seen.add(rivals)


def _run(
    subjects: Sequence[Subject],
    suites: Sequence[PathLike],
    model: PathLike,
    fallback: str,
    axes: dict[str, Any],
    seed: int,
    seconds: float,
    threads: int | None,
) -> list[Record]:
    from plumbline import _native, _registry

    if not subjects or not 0 <= seed <= _MAX_SEED:
        raise InputError(f"a run needs a back end, and a seed from 0 to {_MAX_SEED}")
    kernels = [own for each in subjects if not isinstance(each, str) for own in kernels_of(each)]
    parameters = {own.backend: dict(own.parameters) for own in kernels if own.parameters}
    functions = {backend.name: backend for backend in backends_of(kernels)}
    backends: dict[str, Backend | str] = {}
    for subject in subjects:
        if isinstance(subject, str):
            backends[f"named {subject}"] = subject
        else:
            backends |= {own.backend: functions[own.backend] for own in kernels_of(subject)}
    sets = [f"{axis}={','.join(map(str, _listed(values)))}" for axis, values in axes.items()]
    names = [os.fspath(suite) for suite in suites]
    with _using_threads(threads):
        for backend in functions.values():
            _registry.started(backend)
        result = _native.run_suites(
            list(backends.values()), fallback, names, os.fspath(model), sets, seed, seconds
        )
    cases = list(json.loads(result)["cases"])
    _mark_best([case for case in cases if case["backend"] in parameters], parameters)
    return cases


def _suites_for(kernel: UserKernel, files: contextlib.ExitStack) -> Sequence[PathLike]:
    op = kernel.op
    if (own := arguments_by_op()[op]).suites:
        return own.suites.split() + (own.opt_in_suites.split() if kernel.accepts else [])
    axes = '[axes]\ndtype = ["bf16", "fp16", "fp32"]'
    suite = f'version = 1\nname = "{op}"\nworkload = "{op}"\n{axes}\n'
    return [files.enter_context(nameless_file(suite))]


def check(
    kernel: Subject,
    suite: PathLike | Sequence[PathLike] | None = None,
    *,
    model: PathLike = "",
    fallback: str = "",
    seed: int = 1,
    threads: int | None = None,
    **axes: Any,
) -> CheckResult:
    """`bench check` for a decorated function, or for a back end by name.

    By default it runs the suites of the function's op. Each other keyword replaces an axis, as
    `--set` does: `check(my_kernel, dtype=["bf16", "fp16"], head_dim=64)`.
    """
    with contextlib.ExitStack() as files:
        if suite is None:
            suite = "all" if isinstance(kernel, str) else _suites_for(kernels_of(kernel)[0], files)
        result = CheckResult(
            _run([kernel], _listed(suite), model, fallback, axes, seed, 0, threads)
        )
    if not result.ok:
        print(result, file=sys.stderr)  # pytest shows it in full beside the failure
    return result


def sweep(
    backends: Subject | Sequence[Subject],
    suite: PathLike | Sequence[PathLike],
    *,
    model: PathLike = "",
    fallback: str = "",
    seed: int = 1,
    seconds: float = 0.75,
    threads: int | None = None,
    **axes: Any,
) -> list[Record]:
    """Checks and times functions and named back ends, interleaved, for `seconds` each per case.

    Returns one dict per case and back end: the `cases` of `bench --json`. Those of a kernel with
    parameters also have `parameters` and, if they were timed, `best`.
    """
    if not 0 < seconds <= _MAX_SECONDS:
        raise InputError(f"seconds must be above 0 and at most {_MAX_SECONDS}")
    return _run(_listed(backends), _listed(suite), model, fallback, axes, seed, seconds, threads)


def load_plugin(path: PathLike) -> list[str]:
    """Loads a C or Python plugin, and returns the names of its back ends."""
    from plumbline import _native

    return _native.load_plugin(os.fspath(path))


def include_dir() -> Path:
    """The folder of plumbline_plugin.h and plumbline_dump.h."""
    return Path(__file__).parent / "include"
