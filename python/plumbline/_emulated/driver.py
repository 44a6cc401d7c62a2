"""What Triton asks of a GPU's driver."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import torch
from triton.backends.compiler import GPUTarget
from triton.runtime import driver
from triton.runtime.cache import get_cache_manager

from plumbline import _native
from plumbline._emulated.arguments import Arguments, tensor_at

_LANES = 32


def _ptx_of(source: Any, metadata: Any) -> str:
    files = get_cache_manager(metadata.hash).get_group(f"{source.name[:150]}.json") or {}
    paths = [path for name, path in files.items() if name.endswith(".ptx")]
    if not paths:
        raise NotImplementedError("Triton has kept no PTX; unset TRITON_STORE_BINARY_ONLY")
    ptx = Path(paths[0]).read_text()
    if not hasattr(source, "fn"):
        return ptx
    # Triton's cache serves the same text under the name of whichever file had it first.
    file = source.fn.fn.__code__.co_filename.replace("\\", "\\\\").replace('"', '\\"')
    return re.sub(r'(?m)^\s*\.file\s+1\s+".*"', lambda _: f'.file 1 "{file}"', ptx, count=1)


class Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self._source, self._metadata = source, metadata
        self._ptx = _ptx_of(source, metadata)
        self._kernel: _native.EmulatedKernel | None = None

    def __call__(self, x: int, y: int, z: int, _stream: int, cubin: bytes, *rest: Any) -> None:
        metadata = self._metadata
        if not isinstance(active := driver._active, EmulatedDriver):
            raise RuntimeError(f"{metadata.name} was compiled for `with plumbline.emulate()`")
        if self._kernel is None:
            self._kernel = _native.EmulatedKernel(
                metadata.target.arch, self._ptx, cubin, metadata.name
            )
        if x * y * z == 0:
            return
        arguments = Arguments(getattr(metadata, "tensordesc_meta", None))
        _metadata, _launch_metadata, _enter_hook, _exit_hook, *values = rest
        for (name, kind), value in zip(self._source.signature.items(), values, strict=True):
            arguments.add(str(name), kind, value)
        blocks = x * y * z * metadata.num_ctas
        for size in (metadata.global_scratch_size, metadata.profile_scratch_size):
            arguments.add_scratch(blocks * size)
        self._kernel.launch(
            arguments.packed,
            grid=(x * metadata.num_ctas, y, z),
            threads=_LANES * metadata.num_warps,
            cluster=metadata.num_ctas,
            shared_bytes=metadata.shared,
            cooperative=metadata.launch_cooperative_grid,
            counted=not active.is_tuning,
            find_memory=tensor_at,
        )


class EmulatedDriver:
    launcher_cls = Launcher

    def __init__(self, arch: int) -> None:
        self.chip = _native.chip_of(arch)
        self.utils = self
        self.is_tuning = False

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", self.chip.arch, _LANES)

    def get_current_device(self) -> int:
        """Triton keeps compiled kernels by this number, which no real GPU has."""
        return self.chip.arch

    def get_current_stream(self, _device: int | None = None) -> int:
        return 0

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cpu")

    def get_device_interface(self) -> Any:
        raise NotImplementedError("the emulator has no clock, so nothing can be timed on it")

    get_benchmarker = get_empty_cache_for_benchmark = get_device_interface

    def get_device_properties(self, _device: int | None) -> dict[str, int]:
        return {
            "max_shared_mem": self.chip.shared_bytes,
            "max_num_regs": 65536,
            "multiprocessor_count": self.chip.multiprocessors,
            "warpSize": _LANES,
        }

    def load_binary(self, name: str, cubin: bytes, _shared: int, _device: int) -> tuple[Any, ...]:
        """The module, the function, registers, spilled words, and the most threads."""
        registers, stack_bytes = _native.machine_code_of(cubin, name)
        return name, cubin, registers, stack_bytes // 4, 1024

    def unload_module(self, _module: Any) -> None:
        pass
