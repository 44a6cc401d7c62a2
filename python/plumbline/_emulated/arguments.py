"""A Triton launch's arguments, as its PTX takes them."""

from __future__ import annotations

import gc
import struct
from collections.abc import Sequence
from typing import Any

import torch

from plumbline import _native

_FLOATS = {"fp16": torch.half, "bf16": torch.bfloat16, "fp32": torch.float, "fp64": torch.double}
# Where a kernel's own numbers for the types of a tensor map differ from those of cuda.h.
_MAP_TYPES = {8: 10, 9: 8, 10: 9}
_MAP_OF_TF32 = 11


def tensor_at(address: int) -> tuple[int, int] | None:
    """The storage behind a pointer that a kernel read from a table, or was given as a number."""
    for each in gc.get_objects():
        if type(each) in (torch.Tensor, torch.nn.Parameter) and torch._C._has_storage(each):
            storage = each.untyped_storage()
            if 0 <= address - storage.data_ptr() < storage.nbytes():
                return storage.data_ptr(), storage.nbytes()
    return None


class Arguments:
    """Each tensor is on the device for as long as this lives."""

    def __init__(self, tensor_maps: Sequence[dict[str, Any]] | None) -> None:
        self.packed: list[bytes] = []
        self._tensor_maps = iter(tensor_maps or ())
        self._kept: list[Any] = []

    def add(self, name: str, kind: Any, value: Any) -> None:
        if isinstance(kind, tuple):
            for index, (part, each) in enumerate(zip(kind, value, strict=True)):
                self.add(f"{name}[{index}]", part, each)
        elif kind.startswith("tensordesc"):
            self._add_descriptor(name, value)
        elif kind.startswith("*"):
            self._add_integers(self._address_of(name, value))
        elif kind in _FLOATS:
            rounded = torch.tensor([value], dtype=torch.float64).to(_FLOATS[kind])
            self.packed.append(bytes(rounded.view(torch.uint8).tolist()))
        elif kind != "constexpr":
            self._add_integers(value)

    def add_scratch(self, size: int) -> None:
        self._kept.append(_native.allocate_global(size, "Triton's scratch memory"))
        self._add_integers(self._kept[-1].address)

    def _add_integers(self, *values: int) -> None:
        """A narrower parameter takes the low bytes."""
        self.packed += [struct.pack("Q", int(value) % 2**64) for value in values]

    def _address_of(self, name: str, value: Any) -> int:
        if value is None or isinstance(value, int):
            return value or 0
        tensor = value if isinstance(value, torch.Tensor) else value.base  # of triton.reinterpret
        if tensor.device.type != "cpu":
            raise ValueError(f"{name} is on {tensor.device}; the emulator takes CPU tensors")
        last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        size = (last + 1) * tensor.element_size() if tensor.numel() else 0
        self._kept.append(_native.map_global(tensor.data_ptr(), size, name))
        return int(self._kept[-1].address)

    def _add_descriptor(self, name: str, descriptor: Any) -> None:
        address = self._address_of(name, descriptor.base)
        shape, strides = descriptor.shape, descriptor.strides
        fills_with_nan = descriptor.padding == "nan"
        rounds = getattr(descriptor, "round_f32_to_tf32", None)
        layout = next(self._tensor_maps, None)
        if layout is None:  # before Hopper, the kernel computes the addresses
            flags = [fills_with_nan] if rounds is None else [fills_with_nan, rounds]
            self._add_integers(address, *shape, *strides, *flags)
        elif layout.get("is_im2col") or layout["fp4_padded"]:
            raise NotImplementedError(f"{name}: only tiled tensor descriptors are emulated")
        else:
            kind = _MAP_TYPES.get(layout["elem_type"], layout["elem_type"])
            self.packed.append(
                _native.make_tensor_map(
                    address,
                    _MAP_OF_TF32 if rounds else kind,
                    list(reversed(shape)),
                    [step * layout["elem_size"] for step in reversed(strides[:-1])],
                    list(reversed(layout["block_size"])),
                    layout["swizzle"],
                    fills_with_nan,
                )
            )
        self._add_integers(*shape, *strides)
