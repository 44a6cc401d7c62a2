"""One run of a reference in fp64: the exact one, or a member of the ensemble."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from plumbline._simulated.precision import NO_NOISE, Noise, Precision, Rounder
from plumbline._simulated.wide import (
    Wide,
    each_tensor,
    is_inexact,
    nominal_dtype,
    tensors_in,
    wide_dtype,
)

if TYPE_CHECKING:
    from plumbline._simulated.decisions import Decision
    from plumbline._simulated.trace import Trace

Handler = Callable[["Run", Any, tuple[Any, ...], dict[str, Any]], Any]

outside_run = _disable_current_modes


def storage_id(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


class Run(TorchDispatchMode):  # type: ignore[misc]
    """While it is entered, torch computes in fp64 on the CPU and changes no existing tensor."""

    def __init__(
        self,
        precision: Precision,
        seed: int | None = None,
        exact: Run | None = None,
        jumps: bool = False,
    ) -> None:
        super().__init__()
        self.precision = precision
        self.rounder = None if seed is None else Rounder(seed)
        self.jumps = jumps  # it looks for the other side of each near tie
        self.decisions: dict[Any, Decision] = exact.decisions if exact else {}
        self.decided: Counter[Any] = Counter()
        self.unmodelled: set[str] = set()
        self.random_ops: set[str] = set()
        self.flops = 0.0
        self.rounds = False  # whether any op was inexact
        self.has_products = False
        self.trace: Trace | None = None
        self.open_composites: list[Any] = []
        # Writes to a plain tensor go to an fp64 copy of its storage, or else are undone.
        self._shadows: dict[int, tuple[Tensor, Tensor]] = {}
        self._undo = contextlib.ExitStack()
        self._protected: set[tuple[str, int]] = set()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        # torch's fused RNN and transformer layers would hide their ops.
        fast_path = torch.backends.mha.get_fastpath_enabled()
        with self._undo, torch.inference_mode(False), torch.random.fork_rng(devices=[]):
            self._undo.callback(torch.backends.mha.set_fastpath_enabled, fast_path)
            self._undo.callback(torch._C._set_mkldnn_enabled, torch._C._get_mkldnn_enabled())
            self._undo.callback(self._shadows.clear)
            torch.backends.mha.set_fastpath_enabled(False)
            torch._C._set_mkldnn_enabled(False)
            with self:
                yield

    def __torch_dispatch__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if kwargs.get("device") is not None:
            kwargs = kwargs | {"device": torch.device("cpu")}
        result = _handler_of(func)(self, func, args, kwargs)
        if self.trace is not None and not self.open_composites:
            self.trace.add(func, args, kwargs, result)
        return result

    @contextlib.contextmanager
    def inside(self, func: Any) -> Iterator[None]:
        """For the ops that make up `func`."""
        self.open_composites.append(func)
        try:
            with self:
                yield
        finally:
            self.open_composites.pop()

    def is_stored(self, tensor: Tensor) -> bool:
        """Whether it is an input, a weight or a view of one, and still has its own values."""
        if isinstance(tensor, Wide):
            return False
        if tensor.requires_grad and tensor.is_leaf and self._first_time("grad", id(tensor)):
            self._undo.callback(setattr, tensor, "grad", tensor.grad)
            tensor.grad = None
        return not self._shadows or storage_id(tensor) not in self._shadows

    def widened(self, tensor: Tensor) -> Tensor:
        """Weights are widened at each use, so that a model never exists whole in fp64."""
        if isinstance(tensor, Wide):
            return tensor.exact
        if not self.is_stored(tensor):
            shadow = self._shadows[storage_id(tensor)][1]
            return shadow.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        dtype = wide_dtype(tensor.dtype) if is_inexact(tensor.dtype) else tensor.dtype
        return tensor.to("cpu", dtype)

    def writable(self, tensor: Tensor) -> Tensor:
        if not is_inexact(tensor.dtype):
            if self._first_time("values", id(tensor)):
                self._undo.callback(tensor.data.copy_, tensor.clone())
            return tensor
        if self.is_stored(tensor):
            whole = tensor.new_empty(0).set_(tensor.untyped_storage())
            shadow = whole.to("cpu", wide_dtype(tensor.dtype), copy=True)
            self._shadows[storage_id(tensor)] = (tensor, shadow)
        return self.widened(tensor)

    def _first_time(self, kind: str, key: int) -> bool:
        is_new = (kind, key) not in self._protected
        self._protected.add((kind, key))
        return is_new

    def compute(self, func: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, torch.dtype]:
        """The op's results in fp64, and the dtype that they stand for."""
        dtype = nominal_dtype(args, kwargs)
        args, kwargs = each_tensor(self.widened, (args, kwargs))
        if kwargs.get("dtype") is not None and is_inexact(dtype):
            kwargs["dtype"] = wide_dtype(dtype)
        results = func(*args, **kwargs)
        first = next(tensors_in(results), None)
        if first is not None and is_inexact(first.dtype) and first.dtype != wide_dtype(first.dtype):
            # It made floats of integers, or of nothing, in the default dtype.
            if any(argument.name == "dtype" for argument in func._schema.arguments):
                return func(*args, **kwargs | {"dtype": wide_dtype(first.dtype)}), dtype
            results = func(*each_tensor(Tensor.double, args), **kwargs)
        return results, dtype

    def rounded(
        self, y: Tensor, dtype: torch.dtype, noise: Noise = NO_NOISE, terms: Tensor | None = None
    ) -> Tensor:
        """What an inexact op leaves of its fresh result."""
        if not is_inexact(y.dtype):
            return y
        self.rounds = True
        if self.rounder is None:
            return y
        return self.rounder.disturb(y, self.precision.result_format(dtype), noise, terms)


@functools.cache
def _handler_of(func: Any) -> Handler:
    from plumbline._simulated.error_models import handler_of

    return handler_of(func)
