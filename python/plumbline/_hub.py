"""Models by their hub names."""

import contextlib
import importlib.util
import json
import re
from pathlib import Path
from typing import Any

from plumbline._errors import InputError

_INDEX = "model.safetensors.index.json"
# By name, as transformers fetches them: a mirror of the hub need not list a model's files.
_OPTIONAL_FILES = (
    "generation_config.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "chat_template.jinja",
    _INDEX,
)
_MAX_CONFIG_BYTES = 100_000_000
_NEED_WEIGHTS = ("verify", "generate", "cache-cost", "audit")
_MODEL_FLAGS = ("--model", "--assistant", "--source")


def _download(model: str, weights: bool) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    folder = Path(hf_hub_download(model, "config.json")).parent
    if not weights:
        return folder
    for name in _OPTIONAL_FILES:
        with contextlib.suppress(EntryNotFoundError):
            hf_hub_download(model, name)
    shards = {"model.safetensors"}
    if (folder / _INDEX).exists():
        shards = set(json.loads((folder / _INDEX).read_bytes())["weight_map"].values())
    for name in sorted(shards):
        hf_hub_download(model, name)
    return folder


def is_gguf(model: str) -> bool:
    with contextlib.suppress(OSError):
        if Path(model).is_file():
            with open(model, "rb") as file:
                return file.read(4) == b"GGUF" or model.endswith(".gguf")
    return model.endswith(".gguf") and not Path(model).is_dir()


def model_folder(model: str, *, weights: bool = True) -> str:
    """Downloads a model that is no folder here. A GGUF stands for itself."""
    if Path(model).is_dir() or is_gguf(model):
        return model
    if Path(model).is_file():
        return str(Path(model).parent)
    if model.startswith(("/", ".")):
        raise InputError(f"{model}: no such folder")
    try:
        return str(_download(model, weights))
    except Exception as error:  # the hub client's errors share no base class
        raise InputError(f"{model}: neither a folder nor a model of the hub: {error}") from error


def config_of(model: str) -> dict[str, Any]:
    """Empty if there is none to read; whoever loads the model then says why."""
    with contextlib.suppress(InputError, OSError, ValueError, TypeError, RecursionError):
        if Path(model, "adapter_config.json").exists():
            return {"model_type": "peft"}
        path = Path(model)
        if not path.exists() and (_is_hub_name(model) or re.fullmatch(r"\w[\w-]*", model)):
            path = Path(model_folder(model, weights=False))
        path = path if path.is_file() else path / "config.json"
        if path.is_file() and not is_gguf(model) and path.stat().st_size <= _MAX_CONFIG_BYTES:
            return dict(json.loads(path.read_bytes()))
    return {}


def _is_hub_name(text: str) -> bool:
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", text) or text.endswith((".json", ".gguf")):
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
