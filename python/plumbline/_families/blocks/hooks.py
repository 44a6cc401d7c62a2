"""Where in a module's forward call each of a dump's tensors is to be had."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any
from unittest import mock

from plumbline._outputs import ROOT

if TYPE_CHECKING:
    import torch

# Takes a name, a tensor or anything else, and whether the heads come before the tokens.
Save = Callable[[str, object, bool], None]

# By the end of a module's path: the tensors that it receives and no module returns.
_INPUT_NAMES: dict[str, list[str | None]] = {
    "o_proj": ["sdpa"],
    "self_attn.out_proj": ["self_attn.sdpa"],
    "attn.proj": ["attn.sdpa"],
    "linear_attn.norm": ["linear_attn.delta"],
    "down_proj": ["gated"],
    "experts": [None, "router_choices", "router_weights"],
    "router.proj": ["router.scaled"],
    "per_layer_projection": ["per_layer_gated"],
    "per_layer_projection_norm": ["per_layer_projection_scaled"],
}
# Beside a module `experts`, these return the router's logits.
_ROUTERS = ("gate", "router")
_PER_LAYER_METHOD = "project_per_layer_inputs"
# With each, whether a pair's channels are neighbours.
_ROPE_FUNCTIONS = {"apply_rotary_pos_emb": False, "apply_rotary_pos_emb_interleave": True}


def _ends_with(path: str, end: str) -> bool:
    return f".{path}".endswith(f".{end}")


def has_heads_first(path: str, args: Any) -> bool:
    """Of a module's output. Gemma 3 normalises a transposed view of [batch, tokens, heads, dim]."""
    x: Any = args[0] if args and path.endswith("_norm") else None
    return bool(getattr(x, "ndim", 0) == 4 and x.stride(1) < x.stride(2))


def _on_output(
    save: Save, name: str, _module: object, args: tuple[object, ...], output: object
) -> None:
    tensor = output[0] if isinstance(output, tuple) and output else output
    if isinstance(output, Mapping):  # as the modules of sentence-transformers pass it on
        tensor = output.get("sentence_embedding")
    save(name, tensor, has_heads_first(name, args))


def _on_input(
    save: Save, parent: str, names: list[str | None], _module: object, args: tuple[object, ...]
) -> None:
    for name, tensor in zip(names, args, strict=False):
        if name:
            save(parent + name, tensor, False)


def _watch_router(
    path: str, block: torch.nn.Module, save: Save, hooks: contextlib.ExitStack
) -> None:
    for name, router in block.named_children():
        if name in _ROUTERS:
            on_output = functools.partial(_on_output, save, f"{path}.router_logits")
            # Gemma 4's router returns probabilities; its projection has the logits.
            hooks.enter_context(getattr(router, "proj", router).register_forward_hook(on_output))


def _watch_per_layer_inputs(
    path: str, module: torch.nn.Module, save: Save, hooks: contextlib.ExitStack
) -> None:
    original = getattr(module, _PER_LAYER_METHOD)

    def recorded(*args: object, **kwargs: object) -> object:
        inputs = original(*args, **kwargs)
        save(f"{path}.per_layer_inputs", inputs, False)
        return inputs

    hooks.enter_context(mock.patch.object(module, _PER_LAYER_METHOD, recorded))


def _watch_function(
    module: torch.nn.Module,
    function: str,
    wrap: Callable[[Any], object],
    hooks: contextlib.ExitStack,
) -> None:
    """While this module runs, a global of its source file is `wrap` of itself."""
    scope = vars(sys.modules[type(module).__module__])
    if function not in scope:
        return
    originals: list[Any] = []

    def enter(*_: object) -> None:
        originals.append(scope[function])
        scope[function] = wrap(originals[-1])

    def leave(*_: object) -> None:
        if originals:
            scope[function] = originals.pop()

    hooks.enter_context(module.register_forward_pre_hook(enter))
    hooks.enter_context(module.register_forward_hook(leave, prepend=True, always_call=True))
    hooks.callback(leave)


def _recording_rope(path: str, save: Save, interleaved: bool, rope: Any) -> Callable[..., object]:
    names = [f"{path}.q_rope", f"{path}.k_rope"]

    def recorded(*args: object, **kwargs: object) -> object:
        rotated = rope(*args, **kwargs)
        # Gemma 4 calls it for Q and then for K, with the heads after the tokens.
        heads_first = kwargs.get("unsqueeze_dim", 1) == 1
        for tensor in rotated if isinstance(rotated, tuple) else [rotated]:
            # transformers leaves the pairs' first channels before their second ones.
            in_place = tensor.unflatten(-1, (2, -1)).mT.flatten(-2) if interleaved else tensor
            if names:
                save(names.pop(0), in_place, heads_first)
        return rotated

    return recorded


def _recording(
    name: str, save: Save, pick: Callable[[Any], object], function: Any
) -> Callable[..., object]:
    def recorded(*args: object, **kwargs: object) -> object:
        result = function(*args, **kwargs)
        save(name, pick(result), False)
        return result

    return recorded


def _recording_attention(name: str, save: Save, table: Any) -> object:
    def get_interface(*args: object) -> object:
        return _recording(name, save, lambda result: result[0], table.get_interface(*args))

    return SimpleNamespace(get_interface=get_interface)


def _gates_its_heads(attention: Any) -> bool:
    """Q's projection then has a gate beside each head."""
    queries = getattr(getattr(attention, "q_proj", None), "out_features", None)
    return queries == 2 * getattr(
        getattr(attention, "o_proj", None), "in_features", -1
    ) and hasattr(attention, "q_norm")


def _watch_attention(path: str, module: Any, save: Save, hooks: contextlib.ExitStack) -> None:
    for function, interleaved in _ROPE_FUNCTIONS.items():
        _watch_function(
            module, function, functools.partial(_recording_rope, path, save, interleaved), hooks
        )
    if _gates_its_heads(module):
        wrap = functools.partial(_recording_attention, f"{path}.ungated", save)
        _watch_function(module, "ALL_ATTENTION_FUNCTIONS", wrap, hooks)


def watch_module(
    path: str, module: torch.nn.Module, save: Save, hooks: contextlib.ExitStack
) -> None:
    """Until `hooks` closes, saves the module's output and the tensors that no module returns."""
    on_output = functools.partial(_on_output, save, path or ROOT)
    hooks.enter_context(module.register_forward_hook(on_output))
    for end, names in _INPUT_NAMES.items():
        if _ends_with(path, end):
            on_input = functools.partial(_on_input, save, path.removesuffix(end), names)
            hooks.enter_context(module.register_forward_pre_hook(on_input))
    if _ends_with(path, "self_attn"):
        _watch_attention(path, module, save, hooks)
    if _ends_with(path, "linear_attn"):
        wrap = functools.partial(_recording, f"{path}.conv", save, lambda result: result.mT)
        _watch_function(module, "causal_conv1d_forward", wrap, hooks)
    if hasattr(module, "experts"):
        _watch_router(path, module, save, hooks)
    if hasattr(module, _PER_LAYER_METHOD):
        _watch_per_layer_inputs(path, module, save, hooks)
