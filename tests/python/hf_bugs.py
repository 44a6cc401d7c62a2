"""Bugs to patch into one layer of a transformers Llama, and where `bench verify` must find each.

Run on a real checkpoint: python tests/python/hf_bugs.py MODEL_DIR DTYPE LAYER BUG OUT.h5
"""

import copy
import sys
from collections.abc import Callable
from dataclasses import dataclass
from unittest import mock

import torch
from torch import Tensor
from torch.nn import Module
from transformers.models.llama import modeling_llama as llama


@dataclass
class Bug:
    plant: object
    cause: str
    tensor: str
    step: int = 0
    says: str = ""


BUGS = {}


def bug(cause, tensor, step=0, says=""):
    def register(plant):
        BUGS[plant.__name__] = Bug(plant, cause, tensor, step, says)

    return register


def replace_in_attention(layer, name, wrap):
    """Swaps a function of the modeling module while this layer's attention runs."""
    patch = mock.patch.object(llama, name, wrap(getattr(llama, name)))

    def start(*_):
        patch.start()

    def stop(*_):
        patch.stop()

    layer.self_attn.register_forward_pre_hook(start)
    layer.self_attn.register_forward_hook(stop)


def replace_tables(layer, tables):
    """`tables(x, positions)` gives this layer its cos and sin."""

    def hook(_, args, kwargs):
        return args, kwargs | {"position_embeddings": tables(args[0], kwargs["position_ids"])}

    layer.register_forward_pre_hook(hook, with_kwargs=True)


def replace_rope_settings(model, layer, **settings):
    config = copy.deepcopy(model.config)
    config.rope_parameters = config.rope_parameters | settings
    replace_tables(layer, llama.LlamaRotaryEmbedding(config))


def replace_mask(layer, change):
    """`change(visible, own_slot, slot)` gives the keys that each query of this layer sees."""

    def wrap(attend):
        def changed(module, q, k, v, mask, **options):
            slot = torch.arange(k.shape[2])
            own = slot[-q.shape[2] :, None]
            visible = change(slot <= own if mask is None else mask == 0, own, slot)
            hidden = torch.where(visible, 0.0, torch.finfo(q.dtype).min).to(q.dtype)
            return attend(module, q, k, v, hidden, **options)

        return changed

    replace_in_attention(layer, "eager_attention_forward", wrap)


@bug("rope_interleaved", "self_attn.q_rope")
def rope_interleaved(model, layer):
    def rotate(q, k, cos, sin, *_):
        cos, sin = (t[:, None, :, : t.shape[-1] // 2].repeat_interleave(2, -1) for t in (cos, sin))
        turned = [torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2) for x in (q, k)]
        return q * cos + turned[0] * sin, k * cos + turned[1] * sin

    replace_in_attention(layer, "apply_rotary_pos_emb", lambda _: rotate)


@bug("rope_theta", "self_attn.q_rope", says="theta 23000;")
def rope_theta(model, layer):
    replace_rope_settings(model, layer, rope_theta=23000.0)


@bug("rope_scaling_ignored", "self_attn.q_rope")
def rope_scaling_ignored(model, layer):
    replace_rope_settings(model, layer, rope_type="default")


@bug("rope_position_offset", "self_attn.q_rope", says="off by 3")
def rope_position_offset(model, layer):
    replace_tables(layer, lambda x, positions: model.model.rotary_emb(x, positions + 3))


@bug("rope_position_offset", "self_attn.q_rope", step=2)
def decode_at_position_zero(model, layer):
    replace_tables(layer, lambda x, p: model.model.rotary_emb(x, p * (p.shape[1] > 1)))


@bug("rope_low_precision", "self_attn.q_rope")
def rope_low_precision(model, layer):
    def tables(x, positions):
        rotary = model.model.rotary_emb
        angles = (positions[..., None].bfloat16() * rotary.inv_freq.bfloat16()).float()
        angles = torch.cat((angles, angles), -1)
        return [(t * rotary.attention_scaling).to(x.dtype) for t in (angles.cos(), angles.sin())]

    replace_tables(layer, tables)


@bug("gqa_head_map", "self_attn.sdpa")
def gqa_head_map(model, layer):
    replace_in_attention(layer, "repeat_kv", lambda _: lambda x, n: x.repeat(1, n, 1, 1))


@bug("attention_scale", "self_attn.sdpa", says="1.05")
def attention_scale(model, layer):
    layer.self_attn.scaling *= 1.05


@bug("causal_mask", "self_attn.sdpa")
def sees_one_future_key(model, layer):
    replace_mask(layer, lambda visible, own, slot: (slot <= own + 1) & visible[..., -1:, :])


@bug("causal_mask", "self_attn.sdpa", step=1, says="top-left")
def causal_mask_top_left(model, layer):
    replace_mask(
        layer, lambda visible, own, slot: visible & ((slot <= own - own[0]) | (len(own) == 1))
    )


@bug("sliding_window", "self_attn.sdpa", step=1, says="14 keys")
def sliding_window(model, layer):
    replace_mask(layer, lambda visible, own, slot: visible & (slot > own - 14))


@bug("kv_cache_stale", "self_attn.sdpa", step=2)
def decode_misses_its_key(model, layer):
    replace_mask(layer, lambda visible, own, slot: visible & ((slot < own) | (len(own) > 1)))


@bug("kv_cache_stale", "self_attn.sdpa", step=2)
def decode_reads_zeros(model, layer):
    def wrap(attend):
        def stale(module, q, k, v, *rest, **options):
            if q.shape[2] == 1:
                k, v = (torch.cat((x[:, :, :-1], 0 * x[:, :, -1:]), 2) for x in (k, v))
            return attend(module, q, k, v, *rest, **options)

        return stale

    replace_in_attention(layer, "eager_attention_forward", wrap)


@bug("padding_ignored", "self_attn.sdpa")
def padding_ignored(model, layer):
    replace_mask(layer, lambda visible, own, slot: slot <= own)


@bug("norm_eps", "input_layernorm", says="eps 0.1")
def norm_eps(model, layer):
    layer.input_layernorm.variance_epsilon = 0.1


@bug("norm_weight_offset", "post_attention_layernorm")
def norm_weight_offset(model, layer):
    layer.post_attention_layernorm.weight.data += 1


@bug("activation", "mlp.gated", says="GELU (tanh)")
def activation(model, layer):
    layer.mlp.act_fn = torch.nn.GELU(approximate="tanh")


@bug("gate_up_swapped", "mlp.gate_proj")
def gate_up_weights_swapped(model, layer):
    layer.mlp.gate_proj, layer.mlp.up_proj = layer.mlp.up_proj, layer.mlp.gate_proj


@bug("gate_up_swapped", "mlp.gated")
def gate_up_operands_swapped(model, layer):
    mlp = layer.mlp
    mlp.forward = lambda x: mlp.down_proj(mlp.gate_proj(x) * mlp.act_fn(mlp.up_proj(x)))


@bug("bias_dropped", "self_attn.k_proj")
def bias_dropped(model, layer):
    layer.self_attn.k_proj.bias = None


@bug("weight_transposed", "self_attn.o_proj")
def weight_transposed(model, layer):
    weight = layer.self_attn.o_proj.weight
    weight.data = weight.data.reshape(weight.shape[::-1]).T.contiguous()


@bug("wrong_weight", "mlp.up_proj", says="the weights of layer 0")
def weight_of_another_layer(model: Module, layer: Module) -> None:
    layer.mlp.up_proj.load_state_dict(model.model.layers[0].mlp.up_proj.state_dict())


@bug("wrong_weight", "input_layernorm", says="the weights of layer 2")
def layer_of_another_layer(model: Module, layer: Module) -> None:
    layer.load_state_dict(model.model.layers[2].state_dict())


@bug("wrong_weight", "post_attention_layernorm", says="input_layernorm.weight in place of")
def weight_of_the_other_norm(model: Module, layer: Module) -> None:
    layer.post_attention_layernorm.load_state_dict(layer.input_layernorm.state_dict())


@bug("wrong_input", "mlp.gate_proj", says="input_layernorm read in place of")
def parallel_blocks(model: Module, layer: Module) -> None:
    normed = []
    layer.input_layernorm.register_forward_hook(lambda _, x, y: normed.append(y))
    layer.mlp.register_forward_pre_hook(lambda *_: normed[-1])


def replace_first_sum(layer: Module, add: Callable[[Tensor, Tensor], Tensor]) -> None:
    def forward(x: Tensor, **options: object) -> Tensor:
        h = add(x, layer.self_attn(layer.input_layernorm(x), **options)[0])
        return h + layer.mlp(layer.post_attention_layernorm(h))

    layer.forward = forward


@bug("residual_dropped", "post_attention_layernorm")
def residual_dropped(model: Module, layer: Module) -> None:
    replace_first_sum(layer, lambda x, attended: attended)


@bug("term_factor", "post_attention_layernorm")
def residual_added_twice(model: Module, layer: Module) -> None:
    replace_first_sum(layer, lambda x, attended: x + attended + x)


@bug("k_cached_before_rope", "self_attn.sdpa", step=1)
def k_cached_before_rope(model: Module, layer: Module) -> None:
    unrotated = []
    layer.self_attn.k_proj.register_forward_hook(lambda _, x, k: unrotated.append(k))

    def wrap(attend: Callable[..., object]) -> Callable[..., object]:
        def stale(module: Module, q: Tensor, k: Tensor, *rest: Tensor, **options: object) -> object:
            keys = torch.cat(unrotated, 1).unflatten(2, (k.shape[1], -1)).transpose(1, 2)
            keys[:, :, -q.shape[2] :] = k[:, :, -q.shape[2] :]
            return attend(module, q, keys, *rest, **options)

        return stale

    replace_in_attention(layer, "eager_attention_forward", wrap)


@bug("non_finite", "mlp.down_proj")
def non_finite(model, layer):
    layer.mlp.down_proj.weight.data[3, 5] = torch.inf


@bug(None, "mlp.up_proj", says="no known cause")
def one_changed_weight(model, layer):
    layer.mlp.up_proj.weight.data[3, 5] += 0.25


def load(folder, dtype, attention="eager"):
    options = {"dtype": getattr(torch, dtype), "attn_implementation": attention}
    return llama.LlamaForCausalLM.from_pretrained(folder, **options)


def export(model, out):
    """A left-padded batch: two chunks of prefill, and then two decode steps."""
    import plumbline

    ids = torch.randint(1, 64, (41,), generator=torch.Generator().manual_seed(0)).tolist()
    prompts = [ids[:22], ids[22:]]
    plumbline.export(model, prompts, out, decode_steps=2, prefill_chunk=12, start_position=300)


def export_with_bug(folder, dtype, layer, name, out):
    model = load(folder, dtype)
    BUGS[name].plant(model, model.model.layers[int(layer)])
    export(model, out)


if __name__ == "__main__":
    export_with_bug(*sys.argv[1:])
