"""The names that a dump gives the tensors of a module's output."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

# Between a module's path and the index or key of any tensor but the first of a tuple.
PART = "#"
ROOT = "output"


def map_outputs(change: Callable[[str, Any], Any], name: str, output: Any) -> Any:
    """The output with change(name, tensor) for each of its tensors. A cache is not looked into."""
    import torch

    if isinstance(output, torch.Tensor):
        return change(name, output)
    before: dict[Any, Any]
    if isinstance(output, tuple | list):
        before = dict(enumerate(output))
    elif isinstance(output, dict):
        before = dict(output)
    elif dataclasses.is_dataclass(output):
        before = dict(vars(output))
    else:
        return output
    changed = {}
    for key, item in before.items():
        first = key == 0 and isinstance(output, tuple) and torch.is_tensor(item)
        own = name if first else f"{name}{PART}{str(key).replace('/', '_')}"
        if (after := map_outputs(change, own, item)) is not item:
            changed[key] = after
    if not changed:
        return output
    if isinstance(output, tuple | list):
        items = list((before | changed).values())
        return type(output)(*items) if hasattr(output, "_fields") else type(output)(items)
    output = copy.copy(output)
    for key, after in changed.items():
        (output if isinstance(output, dict) else vars(output))[key] = after
    return output
