"""`python -m plumbline generate` with text."""

import argparse
import json
import signal
import sys
import unicodedata
from collections.abc import Callable

from plumbline._errors import InputError, print_error
from plumbline._families.blocks.export_command import files_among, prompt_file
from plumbline._files import refuse_overwrites
from plumbline._generator import generate_text

_EXIT_FAILED = 1
_TEXT_HELP = """
Text in and out, with the model's tokenizer and chat template. DIR may then be a hub name:
  --prompt TEXT, --prompt-file FILE    A prompt; several make a batch
  --system TEXT, --system-file FILE    The system prompt
  --image FILE                         An image for the prompts; repeat it for several
  --raw                                Leave out the chat template

  python -m plumbline generate --model HuggingFaceTB/SmolLM2-135M-Instruct --prompt "Hello\""""


def _parser() -> argparse.ArgumentParser:
    """Of the flags that matter here; the harness parses the others."""
    parser = argparse.ArgumentParser(
        prog="python -m plumbline generate", add_help=False, allow_abbrev=False
    )
    add = parser.add_argument
    add("--prompt", dest="prompts", action="append", default=[])
    add("--prompt-file", dest="prompts", action="append", type=prompt_file)
    add("--system")
    add("--system-file", dest="system", type=prompt_file)
    add("--image", dest="images", action="append", default=[])
    add("--raw", action="store_true")
    for flag in ("--model", "--assistant", "--load-cache", "--json"):
        add(flag)
    return parser


def _written_by_the_harness(arguments: list[str]) -> list[str | None]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for flag in ("--logits", "--save-cache"):
        parser.add_argument(flag)
    return list(vars(parser.parse_known_args(arguments)[0]).values())


def _show(text: str) -> None:
    """A model's control characters must not steer a terminal."""
    if sys.stdout.isatty():
        text = "".join(c for c in text if c in "\n\t" or unicodedata.category(c) != "Cc")
    print(text, end="", flush=True)


def run_generate(arguments: list[str], run_bench: Callable[[list[str]], int]) -> int:
    options, others = _parser().parse_known_args(arguments)
    wants_help = "--help" in others or "-h" in others
    if wants_help or (not options.prompts and options.system is None):
        code = run_bench(["generate", *arguments])
        if wants_help:
            print(_TEXT_HELP)
        return code
    if not options.model:
        raise InputError("generate needs --model")
    outputs = [options.json, *_written_by_the_harness(others)]
    refuse_overwrites(outputs, [*files_among(*options.prompts, options.system), *options.images])

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler would wait for the prefill
    shown = options.json != "/dev/stdout"
    streamed = shown and len(options.prompts) == 1
    try:
        summary, report = generate_text(
            options.model,
            options.prompts,
            system=options.system,
            raw=options.raw,
            images=options.images,
            load_cache=options.load_cache,
            assistant=options.assistant,
            arguments=[*others, f"--json={options.json}"] if options.json else others,
            on_text=(lambda _, text: _show(text)) if streamed else None,
        )
    except RuntimeError as error:
        print_error(error)
        return _EXIT_FAILED
    for number, sequence in enumerate(json.loads(report)["sequences"] if shown else [], 1):
        _show("\n" if streamed else f"[{number}] {sequence['text']}\n")
    print(summary, end="", file=sys.stderr)
    return 0
