"""Faults in what the user gave us."""

import difflib
import importlib.util
import re
import sys
import traceback
from collections.abc import Collection
from pathlib import Path

# The oldest versions that work, as pyproject.toml declares them. pip enforces them only with the
# extra, and an older transformers gives dumps of a right model that fail.
FLOORS = {"torch": (2, 5), "transformers": (5, 6), "h5py": (3, 8), "PIL": (10, 0)}
_INSTALL = "pip install 'plumbline-bench[torch]'"


class InputError(ValueError):
    """The input cannot be used. On the command line this is exit code 2."""


def require(*modules: str) -> None:
    """Names the extra to install, which an ImportError would not."""
    missing = [name for name in modules if importlib.util.find_spec(name) is None]
    if missing:
        raise InputError(f"this needs {', '.join(missing)}: {_INSTALL}")
    for name in filter(FLOORS.__contains__, modules):
        found = importlib.import_module(name).__version__
        if tuple(map(int, re.findall(r"\d+", found)[:2])) < FLOORS[name]:
            floor = ".".join(map(str, FLOORS[name]))
            raise InputError(f"this needs {name} {floor} or later, not {found}: {_INSTALL}")


def require_known(kind: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        nearest = difflib.get_close_matches(name, known, n=1, cutoff=0)[0]
        raise InputError(
            f"unknown {kind} '{name}'; the nearest is '{nearest}' (known: {', '.join(known)})"
        )


def print_error(error: object) -> None:
    """On one line, since its text may come from a file, and must not steer a terminal."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(error))
    print(f"plumbline: {text}", file=sys.stderr)


def describe(error: BaseException) -> str:
    """One line for a table: the exception, and the last line of the user's that it came through."""
    lines = str(error).strip().splitlines()
    text = ": ".join([type(error).__name__, *lines[:1]])
    ours = str(Path(__file__).parent)
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith((ours, "<frozen")) and "-packages" not in frame.filename:
            return f"{text} (at {frame.filename}:{frame.lineno})"
    return text
