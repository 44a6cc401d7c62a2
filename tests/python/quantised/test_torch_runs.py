"""PyTorch runs that round a product's operands, and the checkpoints that they come from."""

import json
import shutil

import compressed
import h5py
import pytest
import safetensors.torch
import tiny_models
import torch
import transformers
from torchao.quantization import (
    Int8DynamicActivationInt8WeightConfig,
    Int8WeightOnlyConfig,
    quantize_,
)

import plumbline

WIDE = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 4, "head_dim": 64}
PROMPTS = [list(range(3, 23))]
FAULTY = "model.layers.1.mlp.up_proj"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return tiny_models.save("llama", tmp_path_factory.mktemp("source"), **WIDE)


def load(folder, dtype="float32"):
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, attn_implementation="eager", experts_implementation="eager"
    ).requires_grad_(False)


@pytest.fixture
def passes_until_scaled(bench, tmp_path):
    """Returns the roundings that fitted."""

    def run(folder, model, factor, tensor=FAULTY):
        dump = tmp_path / "dump.h5"
        plumbline.export(model, PROMPTS, dump, decode_steps=2)
        done = bench("verify", "--model", folder, "--dump", dump)
        assert done.returncode == 0, done.stdout + done.stderr
        assert {each["status"] for each in done.json["tensors"]} == {"passed"}
        with h5py.File(dump, "a") as file:
            file[f"steps/0/{tensor}"][...] *= factor
        wrong = bench("verify", "--model", folder, "--dump", dump, "--isolated-only")
        assert (wrong.returncode, wrong.json["first"]["tensor"]) == (1, tensor), wrong.stdout
        return {each.get("rounding") for each in done.json["tensors"] if each["tensor"] == tensor}

    return run


@pytest.mark.parametrize(("dtype", "point"), [(torch.bfloat16, "bf16"), (torch.float16, "fp16")])
def test_autocast(source, passes_until_scaled, dtype, point):
    with torch.autocast("cpu", dtype):
        assert f"autocast_{point}" in passes_until_scaled(source, load(source), 1.01)


@pytest.mark.parametrize(("dtype", "factor"), [("float32", 1.001), ("bfloat16", 1.03)])
@pytest.mark.parametrize(
    ("settings", "points"),
    [
        (Int8WeightOnlyConfig, "weight_int8"),
        (Int8DynamicActivationInt8WeightConfig, "input_int8_full+weight_int8"),
    ],
)
def test_torchao_int8(source, passes_until_scaled, settings, points, dtype, factor):
    model = load(source, dtype)
    quantize_(model, settings())
    assert points in passes_until_scaled(source, model, factor)


@pytest.mark.parametrize(
    ("scheme", "dtype", "factor", "point"),
    [
        ("FP8_DYNAMIC", "float32", 1.001, "input_fp8"),
        ("FP8_DYNAMIC", "bfloat16", 1.03, "input_fp8"),
        ("FP8_BLOCK", "float32", 1.001, "input_fp8_block"),
        ("W8A8", "float32", 1.001, "input_int8_full"),
        ("W4A16_ASYM", "float32", 1.001, None),
        ("NVFP4A16", "bfloat16", 1.03, None),
    ],
)
def test_compressed_tensors(
    source, passes_until_scaled, bench, tmp_path, scheme, dtype, factor, point
):
    folder = compressed.save(load(source, dtype), scheme, tmp_path / "model")
    assert point in passes_until_scaled(folder, load(folder, dtype), factor)
    audit = bench("audit", "--model", folder, "--source", source)
    assert (audit.returncode, audit.json["weights"]) == (0, 21), audit.stdout


def test_experts_that_are_stored_one_by_one(passes_until_scaled, tmp_path):
    """As Qwen publishes them: transformers' own FP8, which it expands on a CPU."""
    folder = tiny_models.save("qwen3_moe", tmp_path / "model", **WIDE, moe_intermediate_size=128)
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    for name in [name for name in weights if name.endswith("_proj.weight")]:
        tiles = weights[name].unflatten(1, (-1, 128)).unflatten(0, (-1, 128))
        scales = tiles.abs().amax((1, 3), keepdim=True) / 448
        weights[name] = (tiles / scales).view(weights[name].shape).to(torch.float8_e4m3fn)
        weights[f"{name}_scale_inv"] = scales[:, 0, :, 0]
    safetensors.torch.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    quantise_config(folder, quant_method="fp8", weight_block_size=[128, 128])
    passes_until_scaled(folder, load(folder, "bfloat16"), 1.03, "model.layers.1.mlp.experts")


def quantise_config(folder, **settings):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))


def test_floats_under_a_quantised_config_are_read_with_a_note(source, bench, tmp_path):
    folder = shutil.copytree(source, tmp_path / "model")
    quantise_config(folder, quant_method="awq", bits=4)
    done = bench("audit", "--model", folder, "--source", source)
    assert done.returncode == 0 and "no weight is quantised" in done.stderr


@pytest.mark.parametrize(
    ("scheme", "message"), [("W3A16", "it has 3 bits"), ("MXFP8A16", "weight_scale")]
)
def test_other_schemes_are_refused(source, bench, tmp_path, scheme, message):
    folder = compressed.save(load(source), scheme, tmp_path / "model")
    done = bench("generate", "--model", folder, "--tokens", "1,2")
    assert done.returncode == 2 and message in done.stderr, done.stderr
