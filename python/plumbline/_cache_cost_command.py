"""`python -m plumbline cache-cost` with text."""

import argparse
from collections.abc import Callable

from plumbline._errors import InputError, require
from plumbline._families.blocks.export_command import files_among, prompt_file
from plumbline._families.blocks.loading import from_pretrained
from plumbline._files import nameless_file, refuse_overwrites
from plumbline._hub import model_folder


def run_cache_cost(arguments: list[str], run_bench: Callable[[list[str]], int]) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m plumbline cache-cost", add_help=False, allow_abbrev=False
    )
    parser.add_argument("--text-file", dest="text", type=prompt_file)
    parser.add_argument("--model")
    parser.add_argument("--json")
    options, others = parser.parse_known_args(arguments)
    if options.text is None:
        return run_bench(["cache-cost", *arguments])
    if not options.model:
        raise InputError("cache-cost needs --model")
    refuse_overwrites([options.json], files_among(options.text))
    others += [f"--json={options.json}"] if options.json else []

    require("transformers")
    from transformers import AutoTokenizer

    folder = model_folder(options.model)
    ids = from_pretrained(AutoTokenizer, folder)(options.text)["input_ids"]
    with nameless_file(str(ids)) as tokens:
        return run_bench(["cache-cost", f"--model={folder}", f"--tokens=@{tokens}", *others])
