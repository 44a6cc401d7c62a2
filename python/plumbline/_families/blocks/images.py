"""From prompts and images to token ids and pixels, with transformers' processor."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from plumbline._errors import InputError, require
from plumbline._families.blocks.loading import from_pretrained


def _opened(image: Any) -> Any:
    """Upright and in RGB, as a viewer shows it."""
    from PIL import Image, ImageOps

    try:
        opened = Image.open(image) if isinstance(image, str | os.PathLike) else image
        return ImageOps.exif_transpose(opened).convert("RGB")
    except (OSError, ValueError, AttributeError, Image.DecompressionBombError) as error:
        raise InputError(f"{image}: it cannot be read as an image: {error}") from error


def _with_marks(prompts: Sequence[str], mark: str, images: int) -> list[str]:
    """Unmarked images go before a lone prompt, or one before each."""
    marks = sum(prompt.count(mark) for prompt in prompts)
    if marks == images:
        return list(prompts)
    if marks or len(prompts) not in (1, images):
        raise InputError(f"there are {images} images; put {mark} in the prompts for each of them")
    return [mark * (images // len(prompts)) + prompt for prompt in prompts]


def encode_with_images(
    folder: str, prompts: Sequence[str], system: str | None, images: Sequence[Any], *, raw: bool
) -> tuple[list[list[int]], Any]:
    require("PIL")
    import numpy
    from transformers import AutoProcessor

    processor = from_pretrained(AutoProcessor, folder)
    if (mark := getattr(processor, "boi_token", None)) is None:
        raise InputError(f"{folder}: the model has no processor for images that is built in")
    waiting = [_opened(image) for image in images]
    chats = not raw and bool(processor.chat_template)
    sequences, pixels = [], []
    for prompt in _with_marks(prompts, mark, len(images)):
        own = [waiting.pop(0) for _ in range(prompt.count(mark))]
        text = (system or "") + prompt
        try:
            if chats:
                turns = {"user": prompt} if system is None else {"system": system, "user": prompt}
                messages = [
                    {"role": role, "content": [{"type": "text", "text": words}]}
                    for role, words in turns.items()
                ]
                text = processor.apply_chat_template(messages, add_generation_prompt=True)
            inputs = processor(images=own or None, text=text, add_special_tokens=not chats)
        except Exception as error:  # a template raises what it likes
            raise InputError(f"the model's processor refuses this: {error}") from error
        sequences.append([int(token) for token in inputs["input_ids"][0]])
        pixels += [numpy.asarray(image, "float32") for image in inputs.get("pixel_values", [])]
    return sequences, numpy.stack(pixels)
