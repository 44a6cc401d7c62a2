"""The real llama.cpp, from scripts/setup-llama-cpp, and small models in shapes that it takes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import tiny_models

FOLDER = Path(__file__).parents[3] / "build-llama-cpp"
RECORDER = Path(os.environ.get("PLUMBLINE_LLAMA_RECORD", FOLDER / "recorder/llama-record"))
required = pytest.mark.skipif(not RECORDER.exists(), reason="llama.cpp is not installed")

TOKENS = tuple(3 + 7 * i % 90 for i in range(70))
WIDE = {"hidden_size": 256, "intermediate_size": 256, "num_attention_heads": 4, "head_dim": 64}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 1e4,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN = {
    "rope_type": "yarn",
    "rope_theta": 15e4,
    "factor": 32.0,
    "original_max_position_embeddings": 4096,
    "truncate": True,
}
# What llama.cpp takes for granted, or needs for whole blocks.
MODELS = {
    "llama": {"rope_parameters": LLAMA3_ROPE, "attention_bias": True},
    "qwen2": {"use_sliding_window": False},
    "qwen3": {},
    "qwen3_moe": {"mlp_only_layers": [], "moe_intermediate_size": 96},
    "gpt_oss": {"rope_parameters": YARN},
    "gemma2": {"query_pre_attn_scalar": 64},
    "gemma3": {
        "query_pre_attn_scalar": 64,
        "num_hidden_layers": 6,
        "layer_types": ["sliding_attention"] * 5 + ["full_attention"],
    },
    "gemma4": {"global_head_dim": 128, "hidden_size_per_layer_input": 32},
    "gemma4_moe": {"global_head_dim": 128, "moe_intermediate_size": 64},
}


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout + done.stderr


def tool(name, *arguments):
    run(FOLDER / "env/bin" / name, *arguments)


def save_models(folder):
    """Writes the folder NAME and, in fp32, NAME.gguf, for each of MODELS."""
    for name, settings in MODELS.items():
        own = tiny_models.FAMILIES[name][1]
        changed = WIDE | settings
        if "text_config" in own:
            changed = {"text_config": own["text_config"] | changed}
        tiny_models.save(name, folder / name, **changed)
    convert(*(folder / name for name in MODELS))


def convert(*folders):
    run(sys.executable, Path(__file__).with_name("convert.py"), FOLDER / "source", *folders)


def quantise(file, kind):
    quantised = file.with_name(f"{file.stem}-{kind}.gguf")
    if not quantised.exists():
        tool("llama-quantize", file, quantised, kind)
    return quantised


def record(file, dump, *flags, tokens=TOKENS[:20]):
    run(RECORDER, "-m", file, "-o", dump, "--tokens", ",".join(map(str, tokens)), "-n", 2, *flags)
    return dump
