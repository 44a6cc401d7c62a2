"""Triton's launches, on the emulator."""

from __future__ import annotations

import contextlib
import importlib.util
import json
from collections.abc import Iterator
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from plumbline._errors import InputError, require, require_known

if TYPE_CHECKING:
    from plumbline import _native

ARCHITECTURES = ("90a", "80")
# The driver's interface is Triton's own, and changes. scripts/check-emulator runs each of these.
TRITON_VERSIONS = ("3.5", "3.6", "3.7", "3.8", "3.9")

_open_architectures: list[str] = []


class Emulation:
    """What the kernels did that ran in a `with plumbline.emulate()`. Print it for a table."""

    def __init__(self, counting: _native.Counting) -> None:
        self._counting = counting

    @property
    def counts(self) -> list[dict[str, Any]]:
        """One for each kernel, as in the JSON of a sweep."""
        return list(json.loads(self._counting.json()))

    def __str__(self) -> str:
        return self._counting.table()


def current_architecture() -> str:
    return _open_architectures[-1] if _open_architectures else ARCHITECTURES[0]


def require_triton() -> None:
    require("torch")
    if importlib.util.find_spec("triton") is None:
        raise InputError("this needs triton: pip install triton")
    found = importlib.import_module("triton").__version__
    if ".".join(found.split(".")[:2]) not in TRITON_VERSIONS:
        raise InputError(f"the emulator runs Triton {', '.join(TRITON_VERSIONS)}, not {found}")


@contextlib.contextmanager
def on_emulator(arch: str) -> Iterator[None]:
    require_triton()
    from unittest.mock import patch

    import torch
    from triton.runtime import driver

    from plumbline._emulated.autotuning import untimed_autotuning
    from plumbline._emulated.driver import EmulatedDriver

    emulated = EmulatedDriver(int(arch.removesuffix("a")))
    chip = emulated.chip
    properties = SimpleNamespace(
        name=chip.name,
        major=chip.arch // 10,
        minor=0,
        multi_processor_count=chip.multiprocessors,
        shared_memory_per_block_optin=chip.shared_bytes,
        warp_size=32,
    )
    # Libraries choose their kernels by these. The rest of torch still finds no GPU.
    questions = patch.multiple(
        torch.cuda,
        get_device_capability=lambda device=None: (properties.major, 0),
        get_device_name=lambda device=None: chip.name,
        get_device_properties=lambda device=None: properties,
    )
    with patch.object(driver, "_active", emulated), questions, untimed_autotuning(emulated):
        _open_architectures.append(arch)
        try:
            yield
        finally:
            _open_architectures.pop()


@contextlib.contextmanager
def emulate(arch: str = "90a") -> Iterator[Emulation]:
    """Inside it, Triton kernels run on CPU tensors, on an emulated H100 ("90a") or A100 ("80").

    A fault raises RuntimeError, which starts with FILE:LINE of the kernel's source. An instruction
    that is not emulated raises NotImplementedError, before the launch.
    """
    from plumbline import _native

    require_known("CUDA architecture", str(arch), ARCHITECTURES)
    with on_emulator(str(arch)), contextlib.closing(_native.Counting()) as counting:
        yield Emulation(counting)
