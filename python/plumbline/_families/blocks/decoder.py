"""What the exporter and the recorder know of transformers' decoders."""

import re
from typing import Any

STANDARD_NAMES = r"""(?x) lm_head | logits | model\.(
    embed_tokens(_per_layer)? | per_layer_\w+ | norm | layers\.\d+(\.(
        \w*norm(_\d)? | mlp | mlp\.(\w+_proj|gated) | self_attn\.(\w_(proj|norm|rope)|sdpa)
        | (mlp\.)?(router_\w+|experts) | router\.(norm|scaled) | per_layer_\w+
        | self_attn\.((q|kv)_a_\w+|q_b_proj|ungated) | mlp\.shared_expert\w*(\.(\w+_proj|gated))?
        | linear_attn(\.(in_proj_\w+|conv|delta|norm|out_proj))?
    ))?)"""
ROW_PER_HEAD = (".linear_attn.delta", ".linear_attn.norm")  # as [batch * tokens * heads, dim]
LOGITS = ("lm_head", "logits")
# Those of the built-in families. The exporter must know them without the compiled module.
_BUILT_IN_TYPES = """llama mistral ministral qwen2 qwen3 qwen3_moe gpt_oss gemma2 gemma3 gemma3_text
    gemma4 gemma4_text gemma4_unified gemma4_unified_text gemma4_assistant
    gemma4_unified_assistant deepseek_v3 qwen3_next qwen3_5 qwen3_5_text qwen3_5_moe
    qwen3_5_moe_text t5gemma2 vit siglip siglip_vision_model siglip_text_model"""
BUILT_IN_TYPES = _BUILT_IN_TYPES.split()
_STAGED_TYPES = ("gemma3", "t5gemma2")


def model_type(model: Any) -> str | None:
    return getattr(getattr(model, "config", None), "model_type", None)


def has_stages(model: Any) -> bool:
    """Whether it is built in with a vision tower or an encoder before its decoder."""
    return model_type(model) in _STAGED_TYPES


def caps_logits(model: Any) -> bool:
    config = getattr(model, "config", None)
    own = getattr(config, "decoder", None) or getattr(config, "text_config", config)
    return bool(getattr(own, "final_logit_softcapping", None))


def text_path(path: str) -> str:
    return re.sub(r"^model\.language_model\b", "model", path)


def _has_experts(config: Any) -> bool:
    text = config.get_text_config()
    return any(getattr(text, key, None) for key in ("num_experts", "n_routed_experts"))


def producer(model: Any) -> str:
    import torch
    import transformers

    config = model.config.get_text_config()
    attention = config._attn_implementation
    experts = f"{config._experts_implementation} experts, " if _has_experts(config) else ""
    return (
        f"transformers {transformers.__version__}, torch {torch.__version__}, "
        f"{attention} attention, {experts}{model.device.type}"
    )


def load_options(config: Any) -> dict[str, object]:
    from transformers import Mxfp4Config

    options: dict[str, object] = {}
    if _has_experts(config):
        options["experts_implementation"] = "eager"  # whose rounding points the budget has
    if (getattr(config, "quantization_config", None) or {}).get("quant_method") == "mxfp4":
        options["quantization_config"] = Mxfp4Config(dequantize=True)
    return options
