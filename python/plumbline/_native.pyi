from collections.abc import Callable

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
def threads() -> int: ...
def register_backend(name: str, summary: str, /) -> None: ...
def load_plugin(file: str, /) -> list[str]: ...
def validate_rounding(text: str, /) -> None: ...
