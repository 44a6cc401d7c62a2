"""`python -m plumbline cache-cost` with text."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

from plumbline._errors import InputError, require
from plumbline._export_command import _prompt_file
from plumbline._exporter import _from_pretrained
from plumbline._generator import _folder


def run_cache_cost(arguments: list[str], run_bench: Callable[[list[str]], int]) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m plumbline cache-cost", add_help=False, allow_abbrev=False
    )
    parser.add_argument("--text-file", dest="text", type=_prompt_file)
    parser.add_argument("--model")
    options, others = parser.parse_known_args(arguments)
    if options.text is None:
        return run_bench(["cache-cost", *arguments])
    if not options.model:
        raise InputError("cache-cost needs --model")

    require("transformers")
    from transformers import AutoTokenizer

    folder = _folder(options.model)
    ids = _from_pretrained(AutoTokenizer, folder)(options.text)["input_ids"]
    with tempfile.TemporaryDirectory() as scratch:
        tokens = Path(scratch) / "tokens"
        tokens.write_text(str(ids))
        return run_bench(["cache-cost", f"--model={folder}", f"--tokens=@{tokens}", *others])
