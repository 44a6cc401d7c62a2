"""Tiny random models of any type in transformers, and faults to plant in them."""

import contextlib
import copy
import inspect

import torch
import transformers

import plumbline

MOST_PARAMETERS = 30_000_000
SIZES = {
    64: """hidden_size d_model n_embd n_embed dim emb_dim embed_dim embedding_size lru_width
        word_embed_proj_dim d_embed attention_hidden_size embedding_dim output_embedding_size
        input_embedding_size mamba_d_ssm hidden_size_global""",
    96: """intermediate_size ffn_dim d_ff n_inner d_inner dff decoder_ffn_dim encoder_ffn_dim
        ffn_hidden_size dim_ff intermediate_size_mlp feed_forward_size dense_intermediate_size
        shared_intermediate_size prefix_dense_intermediate_size mlp_dim""",
    32: """moe_intermediate_size shared_expert_intermediate_size expert_ffn_hidden_size q_lora_rank
        moe_shared_expert_intermediate_size kv_lora_rank index_head_dim router_hidden_size
        expert_intermediate_size o_lora_rank""",
    16: """head_dim d_head dim_head kv_channels d_kv v_head_dim attention_head_size global_head_dim
        linear_key_head_dim linear_value_head_dim mamba_d_head mamba_head_dim linear_head_dim
        hidden_size_per_layer_input swa_head_dim""",
    8: """qk_rope_head_dim qk_nope_head_dim rotary_dim state_size mamba_d_state ssm_state_size
        chunk_size mamba_chunk_size laurel_rank mamba_n_heads mamba_num_heads index_topk""",
    4: """num_attention_heads n_head n_heads num_heads attention_heads decoder_attention_heads
        encoder_attention_heads num_key_value_heads num_kv_heads num_experts num_local_experts
        n_routed_experts moe_num_experts linear_num_value_heads linear_num_key_heads index_n_heads
        num_decoder_attention_heads num_encoder_attention_heads linear_num_heads zero_expert_num""",
    2: """num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers depth moe_k
        num_experts_per_tok moe_topk num_decoder_layers num_encoder_layers top_k_experts
        o_groups""",
    1: "n_group topk_group n_groups mamba_n_groups first_k_dense_replace num_dense_layers",
    0: "num_kv_shared_layers",
    320: "vocab_size vocab_size_per_layer_input",
}
SIZE_OF = {name: size for size, names in SIZES.items() for name in names.split()}
# What the table above gets wrong.
OWN = {
    "mamba2": {"num_heads": 8},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "bamba": {"attn_layer_indices": [1]},
    "recurrent_gemma": {"num_hidden_layers": 3},
    "xmod": {"default_language": "en_XX"},
    "reformer": {"axial_pos_embds": False, "attn_layers": ["local", "local"]},
    "zamba": {"num_hidden_layers": 6, "attn_layer_period": 2, "attn_layer_offset": 1},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"]},
    "dots1": {"n_shared_experts": 1},
}


def shrunk(config, own=None):
    """The keywords that make a small one of this class."""
    accepted = set(inspect.signature(type(config).__init__).parameters) | set(vars(config))
    accepted -= {name for name in accepted if isinstance(getattr(type(config), name, 0), property)}
    fields = {name: size for name, size in SIZE_OF.items() if name in accepted}
    if "qk_rope_head_dim" in fields:
        fields.pop("head_dim", None)
    layers = getattr(config, "num_hidden_layers", None)
    for name, value in vars(config).items():
        if isinstance(value, transformers.PretrainedConfig):
            fields[name] = {"model_type": value.model_type, **shrunk(value)}
        elif name.endswith(("_token_id", "_token_index")) and isinstance(value, int) and value > 2:
            fields[name] = 2 if name[:3] in ("pad", "bos", "eos") else 300 + len(name) % 20
        elif isinstance(value, list) and len(value) == layers and layers > 2:
            others = [each for each in value if each != value[0]] or value
            fields[name] = [fields.get(name, each) for each in (value[0], others[0])]
    if hasattr(config, "is_decoder"):
        fields["is_decoder"] = True
    return fields | (own or {})


def tiny_model(kind, dtype=torch.float32, auto=transformers.AutoModelForCausalLM, **own):
    config_class = transformers.CONFIG_MAPPING[kind]
    config = config_class(**shrunk(config_class(), OWN.get(kind, {}) | own))
    with torch.device("meta"):
        if auto.from_config(copy.deepcopy(config)).num_parameters() > MOST_PARAMETERS:
            raise ValueError("it is still too large")
    torch.manual_seed(0)
    model = auto.from_config(config, dtype=dtype).eval()
    with torch.no_grad():  # as trained ones are: no norm's weight is all ones, and no bias zeros
        for weight in model.parameters():
            if weight.is_floating_point():
                weight += torch.randn(weight.shape) * (0.1 if weight.ndim == 1 else 0.05)
    return model


def first_tensor(output):
    return output[0] if isinstance(output, tuple) else output


@contextlib.contextmanager
def scaled(model, path, factor=1.05):
    def hook(_module, _args, output):
        changed = first_tensor(output) * factor
        return (changed, *output[1:]) if isinstance(output, tuple) else changed

    with model.get_submodule(path).register_forward_hook(hook):
        yield


def inner_weights(model, result):
    """The modules with a matrix of their own that a verdict judged, inside the layers."""
    modules = dict(model.named_modules())
    return [
        check["tensor"]
        for check in result["tensors"]
        if check["step"] == 0 and check["status"] == "passed" and check["layer"] is not None
        if any(
            w.ndim > 1 for w in modules.get(check["tensor"], torch.nn.Identity()).parameters(False)
        )
    ]


def verified(model, dump, prompts=((5, 17, 9, 33, 101, 7, 64, 12, 90, 41, 28, 77),), **options):
    plumbline.export(model, prompts, dump, **options)
    return plumbline.verify(model, dump)
