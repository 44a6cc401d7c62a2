"""`verify`, with a built-in family or a PyTorch module as the reference."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from plumbline._errors import InputError, print_error, require
from plumbline._families.blocks.decoder import BUILT_IN_TYPES
from plumbline._files import PathLike, model_files, refuse_overwrites
from plumbline._hub import config_of, model_folder

if TYPE_CHECKING:
    from plumbline import _native

_REFERENCES = ("builtin", "torch")
_EXIT_CODES = {"pass": 0, "fail": 1}
_HELP = """A model of any other type is judged against its own code in transformers:
  --reference builtin|torch   Which reference to use (default: builtin, if there is one)"""


def _lacking_family(model: str) -> str | None:
    """The model's type, if no built-in family has it."""
    kind = config_of(model).get("model_type")
    return str(kind) if kind and kind not in BUILT_IN_TYPES else None


def _with_torch(model: Any, dump: PathLike, names: PathLike | None) -> _native.VerifyReport:
    require("torch")
    import torch

    from plumbline._families.blocks.loading import load_reference
    from plumbline._simulated.dump import Dump
    from plumbline._simulated.model import verify_module

    opened = Dump(dump, None if names is None else os.fspath(names))
    if isinstance(model, torch.nn.Module):
        name = getattr(model, "name_or_path", "") or type(model).__name__
        return verify_module(model, name, opened)
    name = os.fspath(model)
    return verify_module(
        load_reference(name, opened.dtype, opened.steps[0].call or {}), name, opened
    )


def _files(out: PathLike | None, json_file: str | None = None) -> list[tuple[str, str]]:
    """Each one's path and format."""
    files = [(json_file, "json")] if json_file else []
    return files + [(f"{out}/verify.{kind}", kind) for kind in ("json", "html") if out]


def _publish_with_torch(
    model: Any,
    dump: PathLike,
    names: PathLike | None,
    files: list[tuple[str, str]],
    least_coverage: float = 0,
) -> _native.VerifyReport:
    from plumbline import _native

    inputs = [dump, *([names] if names else []), *model_files(model)]
    refuse_overwrites([path for path, _ in files], inputs)
    for path, _ in files:
        _native.require_writable(path)
    report = _with_torch(model, dump, names)
    share = json.loads(report.json())["coverage"]["share"]
    if share < least_coverage and not report.shortfall:
        report.shortfall = (
            f"{share:.0%} of the model's tensors were judged, and --min-coverage asks for "
            f"{least_coverage:.0%}"
        )
    for path, kind in files:
        _native.write_atomically(path, getattr(report, kind)())
    return report


def _with_built_in(model: str, dump: PathLike, names: PathLike | None, out: PathLike | None) -> Any:
    """In a process of its own, which prints nothing here."""
    flags = {"model": model_folder(model), "dump": dump, "names": names, "out": out}
    arguments = [f"--{flag}={os.fspath(value)}" for flag, value in flags.items() if value]
    package = str(Path(__file__).parents[1])
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "verify.json")
        ran = subprocess.run(
            [
                sys.executable,
                "-m",
                "plumbline",
                "verify",
                "--reference=builtin",
                *arguments,
                f"--json={result}",
            ],
            env=os.environ | {"PYTHONPATH": os.pathsep.join([package, *sys.path])},
            capture_output=True,
            text=True,
            errors="replace",
        )
        if not result.exists():
            raise InputError(ran.stderr.strip().rpartition("\n")[2].removeprefix("bench: "))
        return json.loads(result.read_bytes())


def verify(
    model: Any,
    dump: PathLike,
    *,
    names: PathLike | None = None,
    reference: str | None = None,
    out: PathLike | None = None,
) -> dict[str, Any]:
    """Judges a dump, and returns the JSON of `bench verify`. `first` is its first wrong tensor.

    `model` is a torch.nn.Module, which is then the reference, or a folder or a hub name. Those are
    judged by their built-in family if they have one, unless `reference` is "torch". `names` is a
    name map, and `out` a folder for verify.json and verify.html.
    """
    named = isinstance(model, str | os.PathLike)
    if reference not in (None, *_REFERENCES):
        raise InputError(f"unknown reference '{reference}' (known: {', '.join(_REFERENCES)})")
    if not named and (reference == "builtin" or not hasattr(model, "named_modules")):
        raise InputError("the model must be a folder, a hub name or, for torch, a torch.nn.Module")
    if named and (reference == "builtin" or not (reference or _lacking_family(os.fspath(model)))):
        return dict(_with_built_in(os.fspath(model), dump, names, out))
    return dict(json.loads(_publish_with_torch(model, dump, names, _files(out)).json()))


def _share(text: str) -> float:
    with contextlib.suppress(ValueError):
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        if 0 <= share <= 1:
            return share
    raise argparse.ArgumentTypeError(f"{text} is not a share, such as 0.9 or 90%")


def run_verify(arguments: list[str], run_bench: Callable[[list[str]], int]) -> int:
    parser = argparse.ArgumentParser(
        "python -m plumbline verify", add_help=False, allow_abbrev=False
    )
    parser.add_argument("--reference", choices=_REFERENCES)
    chosen, arguments = parser.parse_known_args(arguments)
    if {"-h", "--help"} & set(arguments):
        code = run_bench(["verify", *arguments])
        print(_HELP)
        return code
    parser.add_argument("--model")
    model = parser.parse_known_args(arguments)[0].model
    lacking = _lacking_family(model) if model and not chosen.reference else None
    if chosen.reference != "torch" and not lacking:
        return run_bench(["verify", *arguments])

    for flag in ("--dump", "--names", "--json", "--out"):
        parser.add_argument(flag)
    parser.add_argument("--min-coverage", type=_share, default=0)
    parser.add_argument("--threads", type=int, choices=range(1, 4097), metavar="N")
    parser.add_argument("--isolated-only", action="store_true")  # it has no other pass
    flags, others = parser.parse_known_args(arguments)
    if others or not flags.model or not flags.dump:
        raise InputError(
            f"{others[0]} needs a built-in family" if others else "verify needs --model and --dump"
        )
    if lacking:
        print_error(f"'{lacking}' has no built-in family, so the reference is its PyTorch code")
    if flags.threads:
        require("torch")
        import torch

        torch.set_num_threads(flags.threads)
    files = _files(flags.out, flags.json)
    report = _publish_with_torch(model, flags.dump, flags.names, files, flags.min_coverage)
    if flags.json != "/dev/stdout":
        print(report.terminal(), end="")
    if flags.out:
        print_error(f"wrote {files[-1][0]}")
    return _EXIT_CODES.get(json.loads(report.json())["verdict"], 2)
