"""A small random transformers model of each family, with every feature of the family switched on.

The weights are large enough for each feature to show: scores reach the soft-caps, experts their
clamp, and no norm weight, bias or scalar has its neutral value.
"""

import copy

import torch
import transformers

WINDOW = 6
VOCAB = 96
SHAPE = {
    "vocab_size": VOCAB,
    "hidden_size": 72,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 16,
}
SLIDING = SHAPE | {"sliding_window": WINDOW}
ALTERNATING = ["sliding_attention", "full_attention"]
GEMMA3 = SLIDING | {
    "layer_types": ALTERNATING,
    "query_pre_attn_scalar": 24,
    "rope_parameters": {
        "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e4},
    },
}
GEMMA4 = SLIDING | {
    "layer_types": ALTERNATING,
    "global_head_dim": 32,
    "final_logit_softcapping": 3.0,
    "hidden_size_per_layer_input": 0,
}
DEEPSEEK = {key: SHAPE[key] for key in SHAPE if key != "head_dim"} | {
    "num_key_value_heads": 6,
    "q_lora_rank": 40,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 16,
    "qk_rope_head_dim": 8,
    "v_head_dim": 12,
    "first_k_dense_replace": 1,
    "n_routed_experts": 16,
    "n_group": 4,
    "topk_group": 2,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 24,
    "n_shared_experts": 2,
    "max_position_embeddings": 640,
    "rope_parameters": {
        "rope_type": "yarn",
        "rope_theta": 1e4,
        "factor": 40.0,
        "original_max_position_embeddings": 16,
    }
    | {"mscale": 1.0, "mscale_all_dim": 1.0},
}
HYBRID = SHAPE | {
    "head_dim": 32,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 12,
}
SHARED_EXPERT = {
    "num_experts": 8,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 24,
    "shared_expert_intermediate_size": 40,
}
VISION = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "image_size": 8,
    "patch_size": 4,
}

# name: (model_type, its settings)
FAMILIES = {
    "llama": ("llama", SHAPE),
    "mistral": ("mistral", SLIDING),
    "ministral": ("ministral", SLIDING | {"layer_types": ALTERNATING}),
    "qwen2": ("qwen2", SLIDING | {"use_sliding_window": True, "max_window_layers": 1}),
    "qwen3": ("qwen3", SHAPE | {"tie_word_embeddings": True}),
    "qwen3_moe": (
        "qwen3_moe",
        SHAPE
        | {"num_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 24}
        | {"norm_topk_prob": True, "mlp_only_layers": [0]},
    ),
    "qwen3_next": ("qwen3_next", HYBRID | SHARED_EXPERT | {"mlp_only_layers": [0]}),
    "qwen3_5": ("qwen3_5_text", HYBRID),
    "qwen3_5_moe": ("qwen3_5_moe_text", HYBRID | SHARED_EXPERT),
    "deepseek_v3": ("deepseek_v3", DEEPSEEK),
    "gpt_oss": (
        "gpt_oss",
        SLIDING
        | {"hidden_size": 64, "intermediate_size": 32}  # whole MXFP4 blocks
        | {"num_local_experts": 8, "num_experts_per_tok": 2},
    ),
    "gemma2": (
        "gemma2",
        SLIDING
        | {"query_pre_attn_scalar": 12, "attn_logit_softcapping": 2.0}
        | {"final_logit_softcapping": 3.0},
    ),
    "gemma3": ("gemma3_text", GEMMA3),
    "gemma3_multimodal": (
        "gemma3",
        {"text_config": GEMMA3 | {"num_key_value_heads": 1}, "vision_config": VISION}
        | {"mm_tokens_per_image": 4, "image_token_index": VOCAB - 1},
    ),
    # Like E2B: per-layer inputs, and layers that share a cache.
    "gemma4": (
        "gemma4_text",
        GEMMA4
        | {"num_hidden_layers": 4, "layer_types": ALTERNATING * 2}
        | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True}
        | {"hidden_size_per_layer_input": 12, "vocab_size_per_layer_input": VOCAB},
    ),
    # Like 12B.
    "gemma4_unified": (
        "gemma4_unified",
        {
            "text_config": SLIDING
            | {"layer_types": ALTERNATING, "global_head_dim": 32, "final_logit_softcapping": 3.0}
            | {"attention_k_eq_v": True, "num_global_key_value_heads": 1},
            "image_token_id": VOCAB - 1,
        },
    ),
    # Like 26B-A4B: K = V, and experts beside the MLP, inside a multimodal checkpoint.
    "gemma4_moe": (
        "gemma4",
        {
            "text_config": GEMMA4
            | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
            | {"enable_moe_block": True, "num_experts": 8, "top_k_experts": 2}
            | {"moe_intermediate_size": 24},
            "image_token_id": VOCAB - 1,
        },
    ),
}


OFFSET_NORMS = ("gemma2", "gemma3", "qwen3_next", "qwen3_5")


def randomise(model, seed=0):
    generator = torch.Generator().manual_seed(seed)
    family = model.config.get_text_config().model_type
    for name, tensor in model.state_dict().items():
        noise = torch.randn(tensor.shape, generator=generator)
        if name.endswith(("bias", "sinks")):
            noise *= 0.5
        elif name.endswith("A_log"):  # memories from a few tokens to hundreds
            noise = torch.linspace(-5, 0, len(tensor))
        elif tensor.ndim <= 1:
            adds_one = family.startswith(OFFSET_NORMS) and "linear_attn" not in name
            noise = noise / 4 + (0 if adds_one else 1)
            if family.startswith("gemma4") and "q_norm" in name:  # its softmax scale is 1
                noise /= len(tensor) ** 0.5 / 2
        elif family == "gpt_oss" and name.endswith("gate_up_proj"):
            noise *= 4 / tensor.shape[1] ** 0.5
        else:
            noise /= tensor.shape[-1] ** 0.5
        tensor.copy_(noise)


def save(name, folder, seed=0, **settings):
    """Writes the model to `folder` in fp32, and returns the folder."""
    model_type, own = FAMILIES[name]
    config = transformers.AutoConfig.for_model(model_type, **copy.deepcopy(own | settings))
    model = transformers.AutoModelForCausalLM.from_config(config)
    randomise(model, seed)
    model.save_pretrained(folder)
    return folder


def with_adapter(model, folder, seed=0, **settings):
    """The model under a random LoRA adapter, which is written to `folder`."""
    import peft

    torch.manual_seed(seed)
    settings = {
        "r": 8,
        "lora_alpha": 16,
        "target_modules": "all-linear",
        "init_lora_weights": False,
    } | settings
    adapted = peft.get_peft_model(model, peft.LoraConfig(**settings))
    for name, weight in adapted.named_parameters():
        if "lora_B" in name:
            weight.data /= 8
    adapted.save_pretrained(folder, save_embedding_layers=False)
    return adapted.eval()


def save_control_vector(file, directions):
    import gguf

    writer = gguf.GGUFWriter(file, "controlvector")
    for layer, direction in directions.items():
        writer.add_tensor(f"direction.{layer}", direction.astype("float32"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return file
