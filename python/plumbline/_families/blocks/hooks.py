"""Where in a module's forward call each of a dump's tensors is to be had."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable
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
    "down_proj": ["gated"],
    "experts": [None, "router_choices", "router_weights"],
    "router.proj": ["router.scaled"],
    "per_layer_projection": ["per_layer_gated"],
    "per_layer_projection_norm": ["per_layer_projection_scaled"],
}
# Beside a module `experts`, these return the router's logits.
_ROUTERS = ("gate", "router")
_PER_LAYER_METHOD = "project_per_layer_inputs"
_ROPE_FUNCTION = "apply_rotary_pos_emb"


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


def _watch_rope(
    path: str, module: torch.nn.Module, save: Save, hooks: contextlib.ExitStack
) -> None:
    """In transformers RoPE is a function, so it is wrapped while this module runs."""
    scope = vars(sys.modules[type(module).__module__])
    if _ROPE_FUNCTION not in scope:
        return
    originals: list[Any] = []
    names: list[str] = []

    def recorded(*args: object, **kwargs: object) -> object:
        rotated = originals[-1](*args, **kwargs)
        # Gemma 4 calls it for Q and then for K, with the heads after the tokens.
        heads_first = kwargs.get("unsqueeze_dim", 1) == 1
        for tensor in rotated if isinstance(rotated, tuple) else [rotated]:
            if names:
                save(names.pop(0), tensor, heads_first)
        return rotated

    def wrap(*_: object) -> None:
        names[:] = [f"{path}.q_rope", f"{path}.k_rope"]
        originals.append(scope[_ROPE_FUNCTION])
        scope[_ROPE_FUNCTION] = recorded

    def unwrap(*_: object) -> None:
        if originals:
            scope[_ROPE_FUNCTION] = originals.pop()

    hooks.enter_context(module.register_forward_pre_hook(wrap))
    hooks.enter_context(module.register_forward_hook(unwrap, prepend=True, always_call=True))
    hooks.callback(unwrap)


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
        _watch_rope(path, module, save, hooks)
    if hasattr(module, "experts"):
        _watch_router(path, module, save, hooks)
    if hasattr(module, _PER_LAYER_METHOD):
        _watch_per_layer_inputs(path, module, save, hooks)
