"""Triton's autotuner, with no clock."""

from __future__ import annotations

import collections
import contextlib
import math
import os
import weakref
import zlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest.mock import patch

from triton.runtime.autotuner import Autotuner

from plumbline._emulated.driver import EmulatedDriver
from plumbline._errors import InputError

_MOST_CONFIGS = "PLUMBLINE_EMULATOR_CONFIGS"

# What is chosen here must not reach a GPU's runs, nor the other architecture's.
_choices: dict[int, Any] = collections.defaultdict(weakref.WeakKeyDictionary)


def _most_configs() -> float:
    given = os.environ.get(_MOST_CONFIGS)
    if given is not None and not (given.isdecimal() and int(given) > 0):
        raise InputError(f"{_MOST_CONFIGS} is '{given}', not a count")
    return math.inf if given is None else int(given)


@contextlib.contextmanager
def untimed_autotuning(driver: EmulatedDriver) -> Iterator[None]:
    """Each config runs once, so that a fault in any shows. The arguments' sizes then draw the
    winner: it is the same in every run, and a check's many shapes judge the results of all."""
    run, bench = Autotuner.run, Autotuner._bench
    tried: dict[Any, int] = {}

    def run_apart(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        tried[tuner] = 0
        own = _choices[driver.chip.arch].setdefault(tuner, {})
        with patch.multiple(tuner, cache=own, cache_results=False):
            return run(tuner, *args, **kwargs)

    def draw(tuner: Any, *args: Any, config: Any, **meta: Any) -> Any:
        sizes = [each for each in (*args, *meta.values()) if isinstance(each, int)]

        def once(call: Callable[[], None], **_: Any) -> list[float]:
            if tried[tuner] >= _most_configs():
                return [math.inf] * 3
            with patch.object(driver, "is_tuning", True):
                call()
            tried[tuner] += 1
            return [zlib.crc32(f"{config}{sizes}".encode())] * 3

        with patch.dict(vars(tuner), do_bench=once):
            return bench(tuner, *args, config=config, **meta)

    with patch.multiple(Autotuner, run=run_apart, _bench=draw):
        yield
