"""A tensor that holds fp64 but reports the dtype that the reference gave it.

With plain fp64 tensors `x.to(other.dtype)` would do nothing, and its rounding would vanish.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

_Base: Any = Tensor  # a class whose source mypy does not read


class Wide(_Base):  # type: ignore[misc]
    exact: Tensor

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, exact: Tensor, dtype: torch.dtype) -> Any:
        self = Tensor._make_wrapper_subclass(
            cls, exact.shape, exact.stride(), exact.storage_offset(), dtype=dtype
        )
        self.exact = exact
        return self

    @classmethod
    def __torch_dispatch__(cls, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Outside a run, as when the reference kept one in a cache, it is an ordinary tensor."""
        return func(*each_tensor(narrowed, args), **each_tensor(narrowed, kwargs or {}))

    def tolist(self) -> Any:
        return self.exact.tolist()

    def numpy(self, *, force: bool = False) -> Any:
        raise TypeError("the reference leaves PyTorch for NumPy, whose rounding is not simulated")

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)}, held in fp64>"


def is_inexact(dtype: torch.dtype) -> bool:
    return bool(dtype.is_floating_point or dtype.is_complex)


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.complex128 if dtype.is_complex else torch.float64


def narrowed(tensor: Tensor) -> Tensor:
    return tensor.exact.to(tensor.dtype) if isinstance(tensor, Wide) else tensor


def each_tensor(function: Callable[[Any], Any], tree: Any, kind: type = Tensor) -> Any:
    """Maps an op's arguments or results. torch's pytree takes ten times as long."""
    if isinstance(tree, kind):
        return function(tree)
    if isinstance(tree, tuple | list):
        items = [each_tensor(function, item, kind) for item in tree]
        return tuple(items) if isinstance(tree, tuple) else items
    if isinstance(tree, dict):
        return {key: each_tensor(function, item, kind) for key, item in tree.items()}
    return tree


def tensors_in(tree: Any, kind: type = Tensor) -> Iterator[Any]:
    if isinstance(tree, kind):
        yield tree
    elif isinstance(tree, tuple | list | dict):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from tensors_in(item, kind)


def nominal_dtype(args: Any, kwargs: dict[str, Any]) -> torch.dtype:
    """Of an op's floating results, by torch's rules of promotion."""
    if kwargs.get("dtype") is not None:
        return kwargs["dtype"]
    floats = [tensor for tensor in tensors_in((args, kwargs)) if is_inexact(tensor.dtype)]
    dtypes = {tensor.dtype for tensor in floats if tensor.ndim} or {t.dtype for t in floats}
    return functools.reduce(torch.promote_types, dtypes) if dtypes else torch.get_default_dtype()


def wrapped(results: Any, dtype: torch.dtype) -> Any:
    def wrap(tensor: Tensor) -> Tensor:
        if not is_inexact(tensor.dtype):
            return tensor
        if tensor.is_complex() == dtype.is_complex:
            return Wide(tensor, dtype)
        return Wide(tensor, dtype.to_complex() if tensor.is_complex() else dtype.to_real())

    return each_tensor(wrap, results)


def named_arguments(func: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """In the schema's order, with its defaults."""
    named = {}
    for place, argument in enumerate(func._schema.arguments):
        default = kwargs.get(argument.name, argument.default_value)
        named[argument.name] = args[place] if place < len(args) else default
    return named


def op_name(func: Any) -> str:
    return str(func.overloadpacket.__name__)
