"""Keeps a reference's runs from changing the user's objects, and so from affecting each other."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map


def modules_of(*things: Any) -> list[torch.nn.Module]:
    """Those among the things, and those that a function among them is bound to or closes over."""
    found = list(tree_leaves(things))
    for thing in list(found):
        found += [getattr(thing, "__self__", None), getattr(thing, "func", None)]
        for cell in getattr(thing, "__closure__", None) or ():
            with contextlib.suppress(ValueError):  # not yet assigned
                found.append(cell.cell_contents)
    return [thing for thing in found if isinstance(thing, torch.nn.Module)]


@contextlib.contextmanager
def attributes_restored(roots: Iterable[torch.nn.Module]) -> Iterator[None]:
    """A module may keep a cache or a recurrent state in an attribute."""
    containers = [
        (container, container.copy())
        for root in roots
        for module in root.modules()
        for container in (vars(module), *vars(module).values())
        if type(container) in (dict, list)
    ]
    try:
        yield
    finally:
        for container, before in containers:
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(before)


def fresh_arguments(arguments: Any) -> Any:
    """Tensors keep their memory, which a Run never writes to, but not their history."""
    made: dict[int, Any] = {}

    def fresh(value: Any) -> Any:
        if isinstance(value, Tensor):
            values = value.cpu().clone() if value.is_inference() else value.data.cpu()
            return values.requires_grad_(value.requires_grad)
        if type(value).__module__ == "numpy" and value.ndim:
            return as_tensor(value)
        holds_state = hasattr(value, "__dict__") and not callable(value)
        return copy.deepcopy(value) if holds_state else value

    with torch.inference_mode(False):
        return tree_map(lambda value: made.setdefault(id(value), fresh(value)), arguments)


def as_tensor(value: Any) -> Tensor:
    """Of a tensor on any device, an array or a number."""
    if isinstance(value, Tensor):
        return value.detach().cpu()
    if not hasattr(value, "dtype"):
        return torch.tensor(value)
    import numpy

    array = numpy.array(value.get() if hasattr(value, "__cuda_array_interface__") else value)
    if array.dtype.kind in "biufc" and array.dtype.type.__module__ == "numpy":
        return torch.from_numpy(array)
    return torch.from_numpy(array.astype("float32")).to(
        getattr(torch, array.dtype.name)
    )  # ml_dtypes
