"""`python -m plumbline export`."""

import argparse
import json
import shlex
import zipfile
from pathlib import Path

from plumbline._errors import InputError
from plumbline._families.blocks.decoder import BUILT_IN_TYPES
from plumbline._families.blocks.export import ASSISTANT_TITLES, export
from plumbline._files import model_files, refuse_overwrites
from plumbline._hub import config_of

_EXAMPLE = """example:
  python -m plumbline export --model HuggingFaceTB/SmolLM2-135M-Instruct \\
      --prompt "A plumb line is" --decode-steps 8 --dtype bf16 --out dump.h5"""


def token_ids(text: str) -> list[int]:
    return [int(word) for word in text.strip().strip("[]").replace(",", " ").split()]


class FileText(str):
    """A file's text, which remembers the file."""

    path: str


def prompt_file(path: str) -> FileText:
    try:
        text = FileText(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeDecodeError) as error:
        raise argparse.ArgumentTypeError(f"{path}: {error}") from error
    text.path = path
    return text


def files_among(*texts: object) -> list[str]:
    return [text.path for text in texts if isinstance(text, FileText)]


def _arrays(path: str) -> dict[str, object]:
    import numpy

    try:
        return dict(numpy.load(path))
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: not an .npz file of arrays: {error}") from error


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m plumbline export",
        description="Record a Hugging Face model's activations for `bench verify`.",
        epilog=_EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--model", required=True, metavar="NAME|DIR", help="a hub name or a checkpoint folder")
    for flag, parse, metavar, meaning in (
        ("--prompt", str, "TEXT", "a prompt; several make a left-padded batch"),
        ("--prompt-file", prompt_file, "FILE", "a prompt in a UTF-8 file"),
        ("--tokens", token_ids, "1,2,3", "a prompt as token ids; needs no tokenizer"),
    ):
        add(flag, dest="prompts", action="append", type=parse, metavar=metavar, help=meaning)
    add("--inputs", metavar="FILE.npz", help="other inputs, such as pixel_values (default: noise)")
    add("--decode-steps", type=int, default=0, metavar="N", help="greedy steps after the prefill")
    add("--prefill-chunk", type=int, metavar="N", help="prefill N tokens a step")
    add("--start-position", type=int, default=0, metavar="N", help="the first token's position")
    add("--assistant", metavar="NAME|DIR", help=f"record {ASSISTANT_TITLES} drafting for the model")
    add("--draft-steps", type=int, default=3, metavar="N", help="of the assistant (default: 3)")
    add("--dtype", metavar="fp32|fp16|bf16", help="what to compute in (default: the checkpoint's)")
    add("--attention", choices=("eager", "sdpa"), help="(default: eager)")
    add("--device", help="a torch device (default: cpu)")
    add("--gradients", action="store_true", help="record the gradients of the loss too")
    add("--compress", action="store_true", help="gzip the tensors")
    add("--out", required=True, type=Path, metavar="FILE", help="the HDF5 file to write")
    add("--json", type=Path, metavar="FILE", help="write the model's folder and the dump's path")
    return parser


def run_export(arguments: list[str]) -> int:
    options = vars(_parser().parse_args(arguments))
    summary = options.pop("json")
    inputs = [options["inputs"]] if options["inputs"] else []
    options |= {"prompts": options["prompts"] or [], "inputs": inputs and _arrays(inputs[0])}
    models = [*model_files(options["model"]), *model_files(options["assistant"])]
    refuse_overwrites(
        [options["out"], summary], [*files_among(*options["prompts"]), *inputs, *models]
    )
    export(**options)

    from transformers.utils.hub import cached_file

    name = options["assistant"] or options["model"]
    folder = (
        name if Path(name).is_dir() else str(Path(str(cached_file(name, "config.json"))).parent)
    )
    dump = str(options["out"])
    if summary:
        summary.write_text(json.dumps({"plumbline_version": 1, "model": folder, "dump": dump}))
    print(f"Wrote {dump}. To judge it:")
    built_in = options["assistant"] or config_of(folder).get("model_type") in BUILT_IN_TYPES
    program = ["bench"] if built_in else ["python", "-m", "plumbline"]
    print("  " + shlex.join([*program, "verify", "--model", folder, "--dump", dump]))
    return 0
