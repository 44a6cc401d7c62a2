"""How transformers' models carry their state from one call to the next."""

from __future__ import annotations

import inspect
import sys
from typing import Any

# Models return it under the name of the argument that takes it.
_CARRIED = ("cache", "past_key_values", "cache_params", "state", "mems", "past_buckets_states")


def is_empty_cache(value: Any) -> bool:
    return hasattr(value, "get_seq_length") and past_tokens(value) == 0


def past_tokens(cache: Any) -> int:
    try:
        return int(cache.get_seq_length())
    except ValueError:  # a cache of recurrent layers alone counts no tokens
        return int(cache.has_previous_state())


def new_cache(kind: str, model: Any) -> Any:
    """None for a kind that the model is left to make itself."""
    from transformers import DynamicCache, EncoderDecoderCache

    if kind == "EncoderDecoderCache":
        return EncoderDecoderCache(*(DynamicCache(config=model.config) for _ in range(2)))
    return DynamicCache(config=getattr(model, "config", None)) if kind == "DynamicCache" else None


def as_output(kind: str, fields: dict[str, Any]) -> Any:
    """Such as an encoder's, which the decoder's steps are given."""
    outputs = sys.modules.get("transformers.modeling_outputs")
    known = getattr(outputs, kind, None) if "Output" in kind else None
    return known(**fields) if known else fields


def settings_of(model: Any) -> dict[str, Any]:
    """What a reference that is loaded by name must share with the recorded model."""
    config = getattr(model, "config", None)
    return {"implementation": getattr(config, "_attn_implementation", None)}


def taken_by(model: Any, keywords: dict[str, Any]) -> dict[str, Any]:
    base = model.get_base_model() if hasattr(model, "get_base_model") else model  # under PEFT
    names = inspect.signature(base.forward).parameters
    return {name: value for name, value in keywords.items() if name in names}


def carried(model: Any, output: Any) -> dict[str, Any]:
    """The keyword that lets the next call go on from this output, if there is one."""
    for name in taken_by(model, dict.fromkeys(_CARRIED)):
        if (state := getattr(output, name, None)) is not None:
            return {name: state}
    return {}
