"""Models by their hub names."""

import importlib.util
import re
from pathlib import Path

from plumbline._errors import InputError

_MODEL_FILES = ["*.json", "*.jinja", "*.txt", "tokenizer.model", "model*.safetensors"]
_NEED_WEIGHTS = ("verify", "generate", "cache-cost")
_MODEL_FLAGS = ("--model", "--assistant")


def model_folder(model: str, *, weights: bool = True) -> str:
    """Downloads a model that is no folder here."""
    from huggingface_hub import snapshot_download

    if Path(model).is_dir():
        return model
    if Path(model).is_file():
        return str(Path(model).parent)
    if model.startswith(("/", ".")):
        raise InputError(f"{model}: no such folder")
    try:
        wanted = _MODEL_FILES if weights else ["config.json"]
        return str(snapshot_download(model, allow_patterns=wanted))
    except Exception as error:  # the hub client's errors share no base class
        raise InputError(f"{model}: neither a folder nor a model of the hub: {error}") from error


def _is_hub_name(text: str) -> bool:
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", text) or text.endswith(".json"):
        return False
    return not Path(text).parent.exists()


def with_models_fetched(arguments: list[str]) -> list[str]:
    """The arguments of `bench`, with a folder for each hub name. It can only look in the cache."""
    fetched: list[str] = []
    for argument in arguments:
        flag, equals, value = argument.rpartition("=")
        names_model = (flag if equals else "".join(fetched[-1:])) in _MODEL_FLAGS
        if names_model and _is_hub_name(value) and importlib.util.find_spec("huggingface_hub"):
            value = model_folder(value, weights=arguments[0] in _NEED_WEIGHTS)
        fetched.append(flag + equals + value)
    return fetched
