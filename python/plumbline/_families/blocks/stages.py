"""What the recorder keeps of a model's vision tower and encoder besides their modules' outputs."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

# generate() runs these before its first call of the model.
EARLY_STAGE = re.compile(r"((base_)?model\.)*(encoder|vision_tower|multi_modal_projector)\b")
_TEXT_MODELS = (".language_model", ".text_model")
_INPUTS = ("input_ids", "inputs_embeds", "attention_mask", "position_ids", "pixel_values")

Save = Callable[[str, Any], None]


def _on_call(save: Save, module: Any, args: Any, kwargs: dict[str, Any]) -> None:
    given = inspect.signature(module.forward).bind_partial(*args, **kwargs).arguments
    for name in filter(given.__contains__, _INPUTS):
        save(name, given[name])


def watch_stage(
    path: str, module: Any, save: Save, save_early_input: Save, hooks: contextlib.ExitStack
) -> None:
    def save_merged(name: str, tensor: Any) -> None:
        if name == "inputs_embeds":
            save(f"{path}.{name}", tensor)

    is_text_model = f".{path}".endswith(_TEXT_MODELS)
    if is_text_model or EARLY_STAGE.fullmatch(path):
        on_call = functools.partial(_on_call, save_merged if is_text_model else save_early_input)
        hooks.enter_context(module.register_forward_pre_hook(on_call, with_kwargs=True))
