"""Is an LLM kernel right, and how close is it to the hardware's limit?"""

from pathlib import Path as _Path

from plumbline._emulated.emulation import emulate
from plumbline._errors import InputError
from plumbline._families.blocks.export import export
from plumbline._generator import generate
from plumbline._kernels import kernel
from plumbline._recorder import record
from plumbline._runs import CheckResult, check, include_dir, load_plugin, sweep
from plumbline._verdict import Verdict, assert_matches, judge
from plumbline._verify import verify

__all__ = [
    "CheckResult",
    "InputError",
    "Verdict",
    "assert_matches",
    "check",
    "emulate",
    "export",
    "generate",
    "include_dir",
    "judge",
    "kernel",
    "load_plugin",
    "record",
    "sweep",
    "verify",
]

# The compiled module lies in lib/, where the harness finds its other libraries.
__path__.append(str(_Path(__file__).parent / "lib"))
