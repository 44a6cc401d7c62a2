"""A module's calls as a dump holds them, so that a reference can be called alike.

calls/N/call is JSON in UTF-8. In its "args" and "kwargs", all but None, numbers and strings are
objects of one of these kinds:

  {"tuple": [...]}, {"list": [...]}, {"dict": {...}, "class": NAME}, {"dtype": NAME}
  {"tensor": NAME, "dtype": NAME}  the array calls/N/NAME
  {"state": K}                     an object that earlier calls were given or returned
  {"state": K, "new": CLASS}       an empty cache
  {"opaque": CLASS}                anything else, with which the call cannot be repeated

"returns" has the K of each such object in the call's output, in order.
"""

from __future__ import annotations

import enum
import json
from collections.abc import Callable, Iterator
from typing import Any

from plumbline._errors import InputError
from plumbline._families.blocks import stepping

CALL = "call"
_PLAIN = (type(None), bool, int, float, str)


def _states_in(output: Any) -> Iterator[Any]:
    import torch

    if isinstance(output, tuple | list | dict):
        for item in output.values() if isinstance(output, dict) else output:
            yield from _states_in(item)
    elif not isinstance(output, (torch.Tensor, *_PLAIN)):
        yield output


def _dtype_text(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def dtype_named(name: str) -> Any:
    import torch

    dtype = getattr(torch, name, None)
    if not isinstance(dtype, torch.dtype):
        raise InputError(f"the dump's calls name an unknown dtype, {name}")
    return dtype


class CallWriter:
    def __init__(self) -> None:
        self._states: list[Any] = []  # kept alive, so that no other object gets the same id
        self._call: dict[str, Any] = {}

    def _place_of(self, state: Any) -> int | None:
        return next((k for k, known in enumerate(self._states) if known is state), None)

    def _encoded(self, value: Any, name: str, write: Callable[[str, Any], None]) -> Any:
        import torch

        if isinstance(value, _PLAIN) and not isinstance(value, enum.Enum):
            return value
        if isinstance(value, torch.Tensor):
            write(name, value)
            return {"tensor": name, "dtype": _dtype_text(value.dtype)}
        if isinstance(value, torch.dtype):
            return {"dtype": _dtype_text(value)}
        if isinstance(value, tuple | list):
            items = [self._encoded(item, f"{name}.{i}", write) for i, item in enumerate(value)]
            return {"list" if isinstance(value, list) else "tuple": items}
        if isinstance(value, dict) and all(type(key) is str and "/" not in key for key in value):
            fields = {key: self._encoded(value[key], f"{name}.{key}", write) for key in value}
            return {"dict": fields, "class": type(value).__name__}
        if (place := self._place_of(value)) is not None:
            return {"state": place}
        if stepping.is_empty_cache(value):
            self._states.append(value)
            return {"state": len(self._states) - 1, "new": type(value).__name__}
        return {"opaque": type(value).__name__}

    def begin(self, root: Any, args: Any, kwargs: Any, write: Callable[[str, Any], None]) -> None:
        import torch

        device = next((weight.device.type for weight in root.parameters()), "cpu")
        autocast = device != "meta" and torch.is_autocast_enabled(device)
        self._call = {
            "args": self._encoded(tuple(args), "args", write),
            "kwargs": self._encoded(dict(kwargs), "kwargs", write),
            "class": type(root).__name__,
            "training": root.training,
            "autocast": _dtype_text(torch.get_autocast_dtype(device)) if autocast else None,
        } | stepping.settings_of(root)

    def end(self, output: Any) -> bytes:
        states = list(_states_in(output))
        self._states += [state for state in states if self._place_of(state) is None]
        return json.dumps(self._call | {"returns": list(map(self._place_of, states))}).encode()


class CallReader:
    """For one run through the steps, in which the reference makes its own caches."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._states: dict[int, Any] = {}

    def _decoded(self, value: Any, read: Callable[[str, Any], Any]) -> Any:
        if not isinstance(value, dict):
            return value
        if "tensor" in value:
            return read(value["tensor"], dtype_named(value["dtype"]))
        if "dtype" in value:
            return dtype_named(value["dtype"])
        if "tuple" in value or "list" in value:
            items = [self._decoded(item, read) for item in next(iter(value.values()))]
            return items if "list" in value else tuple(items)
        if "dict" in value:
            fields = {key: self._decoded(item, read) for key, item in value["dict"].items()}
            return stepping.as_output(value["class"], fields)
        if "new" in value:
            self._states[value["state"]] = stepping.new_cache(value["new"], self._model)
        if value.get("state") in self._states:
            return self._states[value["state"]]
        raise InputError(
            f"a recorded call was given a {value.get('opaque', 'state')} that no recorded call "
            "made; record from the first call on, with tensors and plain values as inputs"
        )

    def arguments(self, call: dict[str, Any], read: Callable[[str, Any], Any]) -> tuple[Any, Any]:
        return self._decoded(call["args"], read), self._decoded(call["kwargs"], read)

    def returned(self, call: dict[str, Any], output: Any) -> None:
        self._states.update(zip(call["returns"], _states_in(output), strict=False))
