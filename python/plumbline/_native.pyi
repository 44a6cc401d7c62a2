from collections.abc import Callable
from typing import Any

from plumbline._backend import Backend

def main(arguments: list[str], self_command: list[str], /) -> int: ...
def run_suites(
    backends: list[Backend | str],
    fallback: str,
    suites: list[str],
    model: str,
    sets: list[str],
    seed: int,
    seconds: float,
    /,
) -> str: ...
def generate(
    arguments: list[str],
    on_token: Callable[[int, int], None],
    decode: Callable[[list[int]], str],
    /,
) -> tuple[str, str]: ...
def op_fields() -> dict[str, tuple[list[str], list[str], list[str], list[str]]]: ...
def quantised_formats() -> dict[str, bool]: ...
def threads() -> int: ...
def register_backend(name: str, summary: str, /) -> None: ...
def load_plugin(file: str, /) -> list[str]: ...
def set_threads(count: int, /) -> None: ...
def rounding_bits(text: str, /) -> int: ...
def disturb(
    values: Any,
    terms: Any,
    noise: tuple[float, float, float, float],
    shared: float,
    format: tuple[float, float],
    to_nearest: bool,
    seed: int,
    /,
) -> None: ...

class Verdict:
    error_over_budget: float
    test: str
    elements: int
    non_finite: int
    passed: bool
    worst: tuple[Any, ...]  # row, channel, actual, expected, allowed

class Diagnosis:
    summary: str
    pattern: str
    def __init__(
        self,
        causes: list[tuple[str, str]],
        rivals: list[tuple[str, str]],
        undeclared_rounding: list[str],
        advice: str,
        /,
    ) -> None: ...

# Its values, its compute and storage formats, and the factor on the members' errors.
_Actual = tuple[Any, tuple[float, ...], tuple[float, ...], float]

class SimulatedBudget:
    def __init__(self, value: Any, /) -> None: ...
    def add(self, member: Any, jumps: bool, /) -> None: ...
    def judge(self, actual: _Actual, /) -> tuple[Verdict, int, bool]: ...
    def map_errors(self, actual: _Actual, sequences: int, diagnosis: Diagnosis, /) -> None: ...
    def write(self, value: Any, variance: Any, /) -> None: ...

class DumpFile:
    dtype: str
    rounding: str
    def __init__(self, path: str, names: str | None, /) -> None: ...
    def arrays(self) -> dict[str, tuple[list[int], str]]: ...
    def read(self, name: str, /) -> Any: ...
    def translate(self, name: str, /) -> str: ...

class VerifyReport:
    notes: list[str]
    unknown_tensors: list[str]
    shortfall: str | None
    def __init__(
        self, model: str, dump: str, file: DumpFile, batch: int, step_tokens: list[int], /
    ) -> None: ...
    def add(
        self,
        step: int,
        tensor: str,
        row: str,
        layer: int | None,
        span: bool,
        verdict: Verdict | None,
        note: str,
        /,
    ) -> None: ...
    def blame_last(self, tokens: int, diagnosis: Diagnosis, also: str, /) -> None: ...
    def json(self) -> str: ...
    def html(self) -> str: ...
    def terminal(self) -> str: ...

def built_in_model_types() -> list[str]: ...
def require_writable(path: str, /) -> None: ...
def write_atomically(path: str, text: str, /) -> None: ...
def judge_op(
    op: str,
    tensors: dict[str, tuple[int, str, Any, Any]],
    scalars: dict[str, Any],
    rounding: str,
    /,
) -> dict[str, Any]: ...
def visit_specimens(
    op: str,
    dtype: str,
    seed: int,
    wanted: Callable[[str, str], bool],
    visit: Callable[[str, str, bool, str, dict[str, Any], dict[str, Any]], None],
    /,
) -> None: ...
def run_problem(
    contest: Any,
    name: str,
    dtype: str,
    command: str,
    seed: int,
    seconds: float,
    files: list[str],
    /,
) -> int: ...
def cache_bytes(cuda: bool, /) -> int: ...
def free_memory() -> int: ...

class KernelFault(RuntimeError): ...

class Chip:
    arch: int
    name: str
    multiprocessors: int
    shared_bytes: int

def chip_of(arch: int, /) -> Chip: ...
def machine_code_of(cubin: bytes, kernel: str, /) -> tuple[int, int]: ...

class EmulatedKernel:
    def __init__(self, arch: int, ptx: str, cubin: bytes, name: str, /) -> None: ...
    def launch(
        self,
        arguments: list[bytes],
        grid: tuple[int, int, int],
        threads: int,
        cluster: int,
        shared_bytes: int,
        cooperative: bool,
        counted: bool,
        find_memory: Callable[[int], tuple[int, int] | None],
    ) -> None: ...

class GlobalMemory:
    address: int

def allocate_global(size: int, name: str, /) -> GlobalMemory: ...
def map_global(address: int, size: int, name: str, /) -> GlobalMemory: ...
def make_tensor_map(
    address: int,
    type: int,
    sizes: list[int],
    byte_strides: list[int],
    box: list[int],
    swizzle: int,
    fills_with_nan: bool,
    /,
) -> bytes: ...

class Counting:
    def close(self) -> None: ...
    def json(self) -> str: ...
    def table(self) -> str: ...
