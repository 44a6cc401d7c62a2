"""`bench list --model` against the layers that transformers builds from the same config.json.

PLUMBLINE_CONFIGS may name a folder of further models, each a folder with a config.json.
"""

import json
import os
import re
from pathlib import Path

import pytest
import torch
import transformers

FEW = {"num_hidden_layers": 7}
TYPES = [
    "llama",
    "mistral",
    "qwen2",
    "qwen3",
    "qwen3_moe",
    "gpt_oss",
    "gemma2",
    "gemma3_text",
    "gemma4_text",
]
SPELLINGS = {f"{name}-defaults": {"model_type": name} | FEW for name in TYPES} | {
    "mistral-no-window": {"model_type": "mistral", "sliding_window": None} | FEW,
    "qwen2-window-off": {"model_type": "qwen2", "sliding_window": 9, "max_window_layers": 2} | FEW,
    "qwen2-ungrouped": {"model_type": "qwen2", "num_attention_heads": 64}
    | {"num_key_value_heads": None}
    | FEW,
    "qwen3-late-window": {"model_type": "qwen3", "use_sliding_window": True}
    | {"max_window_layers": 2, "rope_scaling": {"type": "yarn", "factor": 4}}
    | FEW,
    "llama-dynamic": {"model_type": "llama", "rope_scaling": {"type": "dynamic", "factor": 4}}
    | FEW,
    "llama-longrope": {"model_type": "llama", "head_dim": 4, "max_position_embeddings": 800}
    | {
        "rope_scaling": {"type": "longrope", "short_factor": [1, 2], "long_factor": [3, 5]}
        | {"original_max_position_embeddings": 50}
    }
    | FEW,
    "qwen3-moe-sparse": {"model_type": "qwen3_moe", "use_sliding_window": True}
    | {"decoder_sparse_step": 2, "mlp_only_layers": [3], "num_experts": 16}
    | FEW,
    "gpt-oss-null-scaling": {"model_type": "gpt_oss", "rope_scaling": None, "rope_theta": 9e4}
    | FEW,
    "gemma3-older-keys": {
        "model_type": "gemma3",
        "text_config": {"rope_scaling": {"rope_type": "linear", "factor": 8}}
        | {"rope_theta": 5e5, "rope_local_base_freq": 2e4, "sliding_window_pattern": 3}
        | FEW,
    },
    "gemma4-older-keys": {
        "model_type": "gemma4",
        "text_config": {"attention_k_eq_v": True, "num_global_key_value_heads": 2}
        | {"global_head_dim": 384, "num_kv_shared_layers": 1, "use_double_wide_mlp": True}
        | FEW,
    },
    "gemma4-global-heads-unused": {"model_type": "gemma4_text", "num_global_key_value_heads": 2}
    | FEW,
    "gemma4-per-layer": {"model_type": "gemma4_text", "global_head_dim": 384}
    | {
        "per_layer_config": {
            key: {"head_dim": 128, "num_key_value_heads": 1} for key in ("5", "06")
        }
    }
    | FEW,
}
PUBLISHED = sorted(Path(os.environ.get("PLUMBLINE_CONFIGS", "absent")).glob("*/config.json"))


def as_transformers_builds(folder):
    config = transformers.AutoConfig.from_pretrained(folder).get_text_config()
    with torch.device("meta"):
        model = transformers.AutoModel.from_config(config)
    rotary = type(model.rotary_emb)(config)
    layers = []
    for index, layer in enumerate(model.layers):
        attention = layer.self_attn
        kind = config.layer_types[index] if hasattr(config, "layer_types") else None
        prefix = "" if hasattr(rotary, "inv_freq") else f"{kind}_"
        experts = getattr(layer.mlp, "experts", getattr(layer, "experts", None))
        window = None if kind == "full_attention" else getattr(config, "sliding_window", None)
        built = {
            "kv_heads": config.num_attention_heads // attention.num_key_value_groups,
            "head_dim": attention.head_dim,
            "window": window or 0,
            "experts": experts.num_experts if experts else 0,
            "rope_amplitude": pytest.approx(getattr(rotary, prefix + "attention_scaling")),
            "inv_freq": pytest.approx(getattr(rotary, prefix + "inv_freq").tolist(), 2e-6, 0),
        }
        if hasattr(layer.mlp, "gate_proj"):
            built["intermediate"] = layer.mlp.gate_proj.out_features
        layers.append((built, getattr(attention, "is_kv_shared_layer", False)))
    return config, layers


@pytest.mark.parametrize("source", [*SPELLINGS, *PUBLISHED], ids=str)
def test_a_config_resolves_as_in_transformers(command, build, tmp_path, source):
    text = json.dumps(SPELLINGS[source]) if source in SPELLINGS else source.read_text()
    (tmp_path / "config.json").write_text(text)
    outcome = command("list", "--model", tmp_path, program=[build / "bin/bench"])
    assert outcome.returncode == 0, outcome.stderr
    ours = outcome.json["model"]
    config, layers = as_transformers_builds(tmp_path)
    assert [ours[key] for key in ("hidden", "heads", "vocab", "norm_eps", "tied_embeddings")] == [
        config.hidden_size,
        config.num_attention_heads,
        config.vocab_size,
        config.rms_norm_eps,
        config.tie_word_embeddings,
    ]
    for layer, (built, shares_kv) in zip(ours["layers"], layers, strict=True):
        assert {key: layer[key] for key in built} == built
        assert (layer["kv_layer"] is not None) == shares_kv


@pytest.mark.parametrize(
    ("preset", "kind"),
    [
        ("deepseek-v3", "deepseek_v3"),
        ("qwen3-next-80b-a3b", "qwen3_next"),
        ("qwen3.5-9b", "qwen3_5_text"),
        ("qwen3.5-35b-a3b", "qwen3_5_moe_text"),
    ],
)
def test_a_preset_and_a_bare_config_have_transformers_default_shape(bench, tmp_path, preset, kind):
    def shapes(model):
        outcome = bench("list", "--suite", "decoder_layer", "--model", model)
        assert outcome.returncode == 0, outcome.stderr
        # A layer with experts has no use for it.
        return {
            re.sub(r"/intermediate:\d+(?=.*experts)", "", line)
            for line in outcome.stdout.split()
            if "hidden:" in line
        }

    transformers.AutoConfig.for_model(kind).save_pretrained(tmp_path / "whole")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": kind}))
    assert set() < shapes(preset) < shapes(tmp_path / "whole") == shapes(tmp_path)
