"""What the exporter and the recorder know of transformers' decoders."""

import re
from typing import Any

STANDARD_NAMES = r"""(?x) lm_head | logits | model\.(
    embed_tokens(_per_layer)? | per_layer_\w+ | norm | layers\.\d+(\.(
        \w*norm(_\d)? | mlp | mlp\.(\w+_proj|gated) | self_attn\.(\w_(proj|norm|rope)|sdpa)
        | (mlp\.)?(router_\w+|experts) | router\.(norm|scaled) | per_layer_\w+
    ))?)"""
# What `bench verify` has a backward pass for: the decoder layers, back to the first one's input.
LAYER_GRADIENTS = r"model\.(embed_tokens|layers\..*)"
LOGITS = ("lm_head", "logits")
# Those of the built-in families. The exporter must know them without the compiled module.
_BUILT_IN_TYPES = """llama mistral ministral qwen2 qwen3 qwen3_moe gpt_oss gemma2 gemma3 gemma3_text
    gemma4 gemma4_text gemma4_unified gemma4_unified_text gemma4_assistant
    gemma4_unified_assistant"""
BUILT_IN_TYPES = _BUILT_IN_TYPES.split()


def text_path(path: str) -> str:
    return re.sub(r"^model\.language_model\b", "model", path)


def _has_experts(config: Any) -> bool:
    return bool(getattr(config.get_text_config(), "num_experts", None))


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
