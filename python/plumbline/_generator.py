"""`bench generate` with text, through Hugging Face's tokenizer."""

from __future__ import annotations

import functools
import json
import os
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

from plumbline._chat import encode
from plumbline._errors import InputError, require
from plumbline._families.blocks.images import encode_with_images
from plumbline._families.blocks.loading import from_pretrained
from plumbline._hub import config_of, model_folder

OnText = Callable[[int, str], object]


def _streamer(tokenizer: Any, emit: Callable[[str], object]) -> Any:
    """It holds back the bytes of a character until all have come."""
    from transformers import TextStreamer

    streamer = TextStreamer(tokenizer, skip_special_tokens=True)
    streamer.on_finalized_text = lambda text, stream_end=False: text and emit(text)
    return streamer


def generate_text(
    model: str,
    prompts: Sequence[str],
    *,
    system: str | None,
    raw: bool,
    images: Sequence[Any],
    load_cache: str | None,
    assistant: str | None,
    arguments: Sequence[str],
    on_text: OnText | None,
) -> tuple[str, str]:
    """The summary for a terminal, and the JSON. `arguments` are the other flags."""
    require("transformers", "jinja2")
    import numpy
    from transformers import AutoTokenizer

    from plumbline import _native, _registry  # noqa: F401  (it registers the peers)

    if any(argument.split("=")[0] in ("--tokens", "--system-tokens") for argument in arguments):
        raise InputError("give the prompts as text or as token ids, not both")
    try:
        "".join([system or "", *prompts]).encode()
    except UnicodeEncodeError as error:
        raise InputError("a prompt is not valid UTF-8") from error
    folder = model_folder(model)
    tokenizer = from_pretrained(AutoTokenizer, folder)
    start: list[int] = []
    if images:
        rests, pixels = encode_with_images(folder, prompts, system, images, raw=raw)
    else:
        start, rests = encode(tokenizer, prompts, system, raw=raw, cached=load_cache is not None)
    if config_of(folder).get("is_encoder_decoder"):  # its encoder sees all at once
        start, rests = [], [start + rest for rest in rests]
    if not all(rests):
        raise InputError("every prompt needs at least one token")

    flags = [("--model", folder), *(("--tokens", str(ids)[1:-1]) for ids in rests)]
    if start:
        flags.append(("--system-tokens", str(start)[1:-1]))
    if load_cache is not None:
        flags.append(("--load-cache", load_cache))
    if assistant is not None:
        flags.append(("--assistant", model_folder(assistant)))
    streamers = [
        _streamer(tokenizer, functools.partial(on_text, n)) for n in range(len(rests)) if on_text
    ]

    def on_token(sequence: int, token: int) -> None:
        if streamers:
            streamers[sequence].put(numpy.array([token]))

    with tempfile.TemporaryDirectory() as scratch:
        if images:
            flags.append(("--pixels", f"{scratch}/images.npz"))
            numpy.savez(flags[-1][1], pixel_values=pixels)
        output = _native.generate(
            [*(f"{flag}={value}" for flag, value in flags), *arguments],
            on_token,
            functools.partial(tokenizer.decode, skip_special_tokens=True),
        )
    for streamer in streamers:
        streamer.end()
    return output


def _as_flags(name: str, value: object) -> list[str]:
    flag = "--" + name.replace("_", "-")
    if value is None or isinstance(value, bool):
        return [flag] if value else []
    listed = ",".join(map(str, value)) if isinstance(value, list | tuple) else value
    return [f"{flag}={listed}"]


def generate(
    model: str | os.PathLike[str],
    prompts: str | Sequence[str] = (),
    *,
    system: str | None = None,
    raw: bool = False,
    images: Sequence[Any] = (),
    load_cache: str | os.PathLike[str] | None = None,
    assistant: str | os.PathLike[str] | None = None,
    on_text: OnText | None = None,
    **flags: object,
) -> dict[str, Any]:
    """Answers each prompt, and returns what `bench generate --json` writes.

    `model` and `assistant` are folders or hub names. Unless `raw`, the prompts go through the
    model's chat template, if it has one. `on_text(sequence, piece)` sees the text as it comes.
    `images` are files or PIL images, which the model's processor prepares.
    Each other keyword is a flag: `generate(folder, "Hello", max_new_tokens=64, greedy=True)`.
    """
    _, report = generate_text(
        os.fspath(model),
        [prompts] if isinstance(prompts, str) else prompts,
        system=system,
        raw=raw,
        images=[images] if isinstance(images, str | os.PathLike) else images,
        load_cache=None if load_cache is None else os.fspath(load_cache),
        assistant=None if assistant is None else os.fspath(assistant),
        arguments=[flag for name, value in flags.items() for flag in _as_flags(name, value)],
        on_text=on_text,
    )
    return dict(json.loads(report))
