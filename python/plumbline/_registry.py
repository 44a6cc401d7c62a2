"""Tells the harness of the back ends that live in Python."""

import contextlib
import functools
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path

from plumbline import _kernels, _native
from plumbline._backend import Backend, start_torch
from plumbline._emulated.emulation import current_architecture, on_emulator, require_triton
from plumbline._errors import InputError, describe
from plumbline._peers.peer_table import PEERS, open_peer

_openers: dict[str, Callable[[], Backend]] = {}


def _register(name: str, summary: str, opener: Callable[[], Backend]) -> None:
    _native.register_backend(name, summary)
    _openers[name] = opener


def open_backend(name: str) -> Backend:
    """Called by the harness."""
    return _openers[name]()


def started(backend: Backend) -> Backend:
    start_torch(cuda=backend.cuda)
    if getattr(backend, "emulated_arch", ""):
        require_triton()
    return backend


def before_gpu_module() -> None:
    """Called by the harness. A process has one cuBLASLt, and torch works only with its own."""
    with contextlib.suppress(ImportError):
        importlib.import_module("torch")


def _run_file(path: Path) -> None:
    # Under a name of its own, so that json.py or torch.py shadows nothing.
    spec = importlib.util.spec_from_file_location(f"_plumbline_plugin_{len(_openers)}", path)
    assert spec is not None and spec.loader is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))
    try:
        spec.loader.exec_module(sys.modules[spec.name])
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(describe(error)) from error


def load_script(path: str, emulate: bool, arch: str) -> list[str]:
    """Called by the harness for `--plugin FILE.py`."""
    start_torch(cuda=False)
    _kernels.collectors.append([])
    try:
        # Its imports may ask which GPU there is.
        with on_emulator(arch or current_architecture()) if emulate else contextlib.nullcontext():
            _run_file(Path(path))
    finally:
        backends = _kernels.backends_of(_kernels.collectors.pop(), emulate, arch)
    if not backends:
        raise InputError("it has no function decorated with @plumbline.kernel")
    for backend in backends:
        _register(backend.name, f"from {path}", functools.partial(started, backend))
    return [backend.name for backend in backends]


for _name, _peer in PEERS.items():
    _register(_name, _peer.summary, functools.partial(open_peer, _name))
