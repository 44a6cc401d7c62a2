"""`python -m plumbline`: `bench`, and whatever needs Python, PyTorch or transformers."""

import os
import signal
import sys

from plumbline._cache_cost_command import run_cache_cost
from plumbline._errors import InputError, print_error
from plumbline._families.blocks.export_command import run_export
from plumbline._generate_command import run_generate
from plumbline._hub import with_models_fetched
from plumbline._problem_command import run_problem
from plumbline._verify import run_verify

_EXIT_CANNOT_RUN = 2


def _run_bench(arguments: list[str]) -> int:
    try:
        from plumbline import _native, _registry  # noqa: F401  (it registers the peers)
    except ImportError as error:
        raise InputError(f"only `export` works without the compiled module: {error}") from error
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler would wait for the harness
    code = _native.main(with_models_fetched(arguments), [sys.executable, "-m", "plumbline"])
    if arguments in (["--help"], ["-h"]):
        print("To record a Hugging Face model: python -m plumbline export --help")
        print("To check and time a KernelBench problem: python -m plumbline problem --help")
    return code


def _run(arguments: list[str]) -> int:
    if arguments[:1] == ["generate"]:
        return run_generate(arguments[1:], _run_bench)
    if arguments[:1] == ["cache-cost"]:
        return run_cache_cost(arguments[1:], _run_bench)
    if arguments[:1] == ["verify"]:
        return run_verify(arguments[1:], _run_bench)
    if arguments[:1] == ["problem"]:
        return run_problem(arguments[1:])
    return run_export(arguments[1:]) if arguments[:1] == ["export"] else _run_bench(arguments)


def main() -> int:
    try:
        code = _run(sys.argv[1:])
        print(end="", flush=True)
        return code
    except (InputError, OSError) as error:
        print_error(error)
        if isinstance(error, OSError):  # what stdout refused would be tried again at exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return _EXIT_CANNOT_RUN
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


if __name__ == "__main__":
    sys.exit(main())
