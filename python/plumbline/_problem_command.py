"""`python -m plumbline problem`."""

from __future__ import annotations

import argparse
import ast
import multiprocessing
import os
import shlex
import sys
from pathlib import Path
from typing import Any

from plumbline._errors import InputError, describe, print_error
from plumbline._files import refuse_overwrites
from plumbline._recorder import dtype_name

_PEERS = ("torch", "torch-compile")
_OUT_FILES = ("results.json", "results.csv", "report.html")


def _constant(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        return name.strip(), ast.literal_eval(value.strip())
    except (ValueError, SyntaxError) as error:
        raise argparse.ArgumentTypeError(f"{text} is not NAME=VALUE, such as N=512") from error


def _within(kind: type, low: float, high: float) -> Any:
    def number(text: str) -> Any:
        if not low <= kind(text) <= high:
            raise argparse.ArgumentTypeError(f"{text} is not from {low} to {high}")
        return kind(text)

    return number


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m plumbline problem",
        description="Check and time a candidate for a problem in KernelBench's layout.",
    )
    add = parser.add_argument
    add("reference", metavar="REFERENCE.py", help="defines Model, get_inputs and get_init_inputs")
    add("candidate", metavar="CANDIDATE.py", help="defines ModelNew")
    add(
        "--set",
        type=_constant,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="replace a top-level constant",
    )
    add("--dtype", default="fp32", metavar="fp32|fp16|bf16", help="(default: fp32)")
    add("--device", choices=("cpu", "cuda"), default="cpu", help="(default: cpu)")
    add("--rounding", default="eager", help="what the candidate may round (default: eager)")
    add("--peer", choices=(*_PEERS, "none"), action="append", help="(default: both)")
    add("--seed", type=_within(int, 0, 2**53), default=1, help="the first seed")
    add("--seeds", type=_within(int, 1, 100), default=3, metavar="N", help="(default: 3)")
    add("--seconds", type=_within(float, 0.001, 3600), default=0.75, help="of timing, for each")
    add(
        "--timeout",
        type=_within(float, 1, 1e6),
        default=1800,
        metavar="S",
        help="for the whole run",
    )
    add("--threads", type=_within(int, 1, 4096), metavar="N", help="(default: all cores)")
    add("--json", default="", metavar="FILE", help="write the results as JSON")
    add("--out", default="", metavar="DIR", help=f"write {', '.join(_OUT_FILES)}")
    add("--junit", default="", metavar="FILE", help="write JUnit XML")
    add("--markdown", default="", metavar="FILE", help="write a Markdown summary")
    return parser


def _run(flags: argparse.Namespace, command: str, candidate_runs: Any) -> int:
    from plumbline import _native
    from plumbline._backend import start_torch

    if flags.threads:
        _native.set_threads(flags.threads)
    start_torch(cuda=flags.device == "cuda")
    import torch

    from plumbline._problem import Contest, enter, load_file, member_of

    _native.rounding_bits(flags.rounding)
    dtype = getattr(torch, dtype_name(flags.dtype))
    constants = dict(flags.set)
    problem, replaced = load_file(flags.reference, constants)
    if unknown := set(constants) - replaced:
        raise InputError(f"{flags.reference}: it has no top-level constant {min(unknown)}")
    try:
        contest = Contest(problem, dtype, flags.device, flags.seed, flags.seeds, flags.rounding)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{flags.reference}: {describe(error)}") from error
    candidate_runs.value = 1
    candidate = member_of(load_file(flags.candidate, constants)[0], "ModelNew")
    enter(contest, candidate, [name for name in _PEERS if name in (flags.peer or _PEERS)])
    print_error(f"checking on {len(contest.trials)} sets of inputs, then timing")
    short = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}[dtype]
    files = [flags.json, flags.out, flags.junit, flags.markdown]
    name = Path(flags.reference).stem
    return _native.run_problem(contest, name, short, command, flags.seed, flags.seconds, files)


def _child(flags: argparse.Namespace, command: str, candidate_runs: Any, code: Any) -> None:
    try:
        code.value = _run(flags, command, candidate_runs)
    except InputError as error:
        print_error(error)
        code.value = 2
    sys.stdout.flush()
    os._exit(0)  # whatever threads the candidate left behind


def run_problem(arguments: list[str]) -> int:
    """In a child process, so that a candidate which crashes, hangs or exits is no pass."""
    flags = _parser().parse_args(arguments)
    outputs = [f"{flags.out}/{name}" for name in _OUT_FILES if flags.out]
    outputs += [flags.json, flags.junit, flags.markdown]
    refuse_overwrites(outputs, [flags.reference, flags.candidate])
    context = multiprocessing.get_context("fork")
    candidate_runs, code = context.RawValue("i", 0), context.RawValue("i", -1)
    command = shlex.join(["bench", "problem", *arguments])
    child = context.Process(target=_child, args=(flags, command, candidate_runs, code))
    child.start()
    try:
        child.join(flags.timeout)
        ending = (
            "ran out of time" if child.exitcode is None else f"ended with code {child.exitcode}"
        )
    finally:
        child.kill()
    if code.value >= 0:
        return int(code.value)
    print_error(f"errored: the run {ending} before it had a verdict")
    return 1 if candidate_runs.value else 2
