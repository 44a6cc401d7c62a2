"""Writing a file whole or not at all, and never over an input."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from plumbline._errors import InputError

PathLike = str | os.PathLike[str]

_MODEL_FILES = ("*config.json", "*.safetensors*", "*.bin", "tokenizer*", "vocab.json", "merges.txt")


def model_files(model: object) -> list[Path]:
    """Of a model that is given as a folder or a file."""
    folder = getattr(model, "name_or_path", model)
    if not folder or not isinstance(folder, str | os.PathLike):
        return []
    if os.path.isfile(folder):
        return [Path(folder)]
    return [file for pattern in _MODEL_FILES for file in Path(folder).glob(pattern)]


def _is_same(a: PathLike, b: PathLike) -> bool:
    if os.path.exists(a) and os.path.exists(b):
        return os.path.samefile(a, b) and os.path.isfile(a)
    return os.path.realpath(a) == os.path.realpath(b)


def refuse_overwrites(outputs: Iterable[PathLike | None], inputs: Iterable[PathLike]) -> None:
    taken = [(path, "an input") for path in inputs]
    for output in filter(None, outputs):
        for path, role in taken:
            if _is_same(output, path):
                raise InputError(f"{output}: this would overwrite {role}")
        taken.append((output, "another output"))


@contextlib.contextmanager
def _removed_on_signal(folder: Path) -> Iterator[None]:
    """By default these signals end Python without unwinding it."""

    def remove_and_end(number: int, _frame: object) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    with contextlib.ExitStack() as handlers:
        for number in (signal.SIGTERM, signal.SIGHUP):
            may_handle = threading.current_thread() is threading.main_thread()
            if may_handle and signal.getsignal(number) == signal.SIG_DFL:
                handlers.callback(signal.signal, number, signal.signal(number, remove_and_end))
        yield


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch file that takes the place of `path` only if the block succeeds."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: cannot write a dump there: it is not a regular file")
    folder = path.absolute().parent / f".plumbline-{secrets.token_hex(4)}"
    with _removed_on_signal(folder):
        try:
            folder.mkdir()
        except OSError as error:
            raise InputError(f"{path}: cannot write there: {error.strerror}") from error
        try:
            partial = folder / path.name
            yield partial
            with partial.open("rb") as written:
                os.fsync(written.fileno())
            partial.replace(path)
        finally:
            shutil.rmtree(folder)


@contextlib.contextmanager
def nameless_file(text: str) -> Iterator[str]:
    """A path at which the harness can read the text, and which no signal can leave behind."""
    with tempfile.TemporaryFile() as file:
        file.write(text.encode())
        file.flush()
        yield f"/proc/{os.getpid()}/fd/{file.fileno()}"
