"""transformers' own Llama decoder layer."""

import inspect
from typing import Any

import torch
from torch import Tensor
from transformers import LlamaConfig
from transformers.models.llama.modeling_llama import LlamaDecoderLayer

from plumbline._backend import Operands
from plumbline._ops.rope.peer import angles
from plumbline._peers.forms import Form


class _InPlaceCache:
    """transformers' default cache copies itself at every step, which is no part of the layer."""

    def __init__(self, operands: Operands) -> None:
        used = (operands[name][:, : operands["kv_len"]] for name in ("k_cache", "v_cache"))
        self._keys, self._values = (cache.transpose(1, 2) for cache in used)

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        self._keys[:, :, -keys.shape[2] :] = keys
        self._values[:, :, -keys.shape[2] :] = values
        return self._keys, self._values


def _layer_with(weights: dict[str, Tensor], operands: Operands) -> Any:
    _, _, kv_heads, head_dim = operands["k_cache"].shape
    config = LlamaConfig(num_hidden_layers=1, attn_implementation="sdpa")
    # Set afterwards: the constructor insists that the heads divide the hidden size.
    config.intermediate_size, config.hidden_size = weights["mlp.up_proj.weight"].shape
    config.num_attention_heads = len(weights["self_attn.q_proj.weight"]) // head_dim
    config.num_key_value_heads, config.head_dim = kv_heads, head_dim
    config.rms_norm_eps = operands["eps"]
    with torch.device("meta"):
        layer = LlamaDecoderLayer(config, 0)
    layer.load_state_dict({name: w.contiguous() for name, w in weights.items()}, assign=True)
    return layer.requires_grad_(False).eval()


class Layer:
    name = LlamaDecoderLayer.__name__

    def __init__(self, operands: Operands, weights: dict[str, Tensor]) -> None:
        self._operands = operands
        self._module = _layer_with(weights, operands)
        # transformers renamed this argument.
        renamed = "cache" in inspect.signature(self._module.forward).parameters
        self._options: dict[str, Any] = {
            "cache" if renamed else "past_key_values": _InPlaceCache(operands)
        }
        tokens, keys = operands["x"].shape[1], operands["kv_len"]
        if 1 < tokens < keys:  # otherwise SDPA's own causal mask, or none, will do
            visible = operands["x"].new_ones((1, 1, tokens, keys), dtype=torch.bool)
            self._options["attention_mask"] = visible.tril(keys - tokens)

    def form(self) -> Form:
        x = self._operands["x"]
        angle = angles(self._operands["positions"], self._operands["inv_freq"]).repeat(1, 1, 2)
        tables = (angle.cos().to(x.dtype), angle.sin().to(x.dtype))
        return Form(_forward, [self._module, x, tables, self._options], [self._operands["out"]])


def _forward(module: Any, x: Tensor, tables: tuple[Tensor, Tensor], options: Any) -> Tensor:
    return module(x, position_embeddings=tables, **options)
