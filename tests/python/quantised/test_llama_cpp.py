"""Runs of the real llama.cpp pass with every op checked, and small faults in them are located."""

import shutil
import sys

import gguf
import llama_cpp
import numpy as np
import pytest
import tiny_models
import transformers
from llama_cpp import quantise, record

pytestmark = llama_cpp.required
FAULTY = "model.layers.1.mlp.up_proj"


@pytest.fixture
def passes(bench, tmp_path):
    """Returns the roundings that fitted."""

    def run(file, *flags, **options):
        dump = record(file, tmp_path / "dump", *flags, **options)
        done = bench("verify", "--model", file, "--dump", dump)
        assert done.returncode == 0, done.stdout + done.stderr
        tensors = [each for each in done.json["tensors"] if each["side"] == "dump"]
        # llama.cpp has no tensors of its own for some steps of Gemma 4's.
        if "gemma4" not in file.name:
            assert {(each["status"], each["basis"]) for each in tensors} == {("passed", "op")}
            assert not done.json["unknown_tensors"]
        assert not done.json["unused_weights"]
        return {point for each in tensors for point in each.get("rounding", "").split("+")}

    return run


@pytest.mark.parametrize("family", llama_cpp.MODELS)
def test_each_family(converted, passes, bench, family):
    file = quantise(converted / f"{family}.gguf", "Q4_K_M")
    assert "input_q8_k" in passes(file)
    audit = bench("audit", "--model", file, "--source", converted / family)
    assert audit.returncode == 0, audit.stdout + audit.stderr


@pytest.mark.parametrize(
    ("kind", "point"),
    [
        ("F16", "cache_fp16"),
        ("BF16", "input_bf16"),
        ("Q8_0", "input_q8_0"),
        ("Q4_0", "input_q8_0"),
        ("Q4_1", "input_q8_1"),
        ("Q5_1", "input_q8_1"),
        ("Q2_K", "input_q8_k"),
        ("Q5_K_M", "input_q8_k"),
        ("IQ4_NL", "input_q8_0"),
        ("IQ4_XS", "input_q8_k"),
    ],
)
def test_each_type(converted, passes, bench, kind, point):
    file = quantise(converted / "llama.gguf", kind)
    assert point in passes(file)
    assert bench("audit", "--model", file, "--source", converted / "llama").returncode == 0


@pytest.mark.parametrize(
    ("flags", "point"),
    [
        ("-ctk q8_0 -ctv q8_0", "cache_q8_0"),
        ("-ctk q8_0 -ctv q4_0", "cache_q4_0"),
        ("-ctk q8_0 -fa off", "cache_q8_0"),
        ("-ctk bf16 -ctv bf16", "cache_bf16"),
        ("-fa off", "cache_fp16"),
        ("-ub 32", "cache_fp16"),
        ("-ub 32 --all-logits", "cache_fp16"),
    ],
)
@pytest.mark.parametrize("family", ["llama", "qwen3"])
def test_each_setting(converted, passes, family, flags, point):
    file = quantise(converted / f"{family}.gguf", "Q8_0")
    assert point in passes(file, *flags.split(), tokens=llama_cpp.TOKENS)


def test_a_trained_model_with_a_quantised_cache(root, passes, tmp_path):
    """Its outliers and attention sinks make much of the few codes that lie near a tie."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    transformers.AutoModelForCausalLM.from_pretrained(name).save_pretrained(tmp_path / "model")
    llama_cpp.convert(tmp_path / "model")
    text = " ".join((root / "LICENSE").read_text().split())
    tokens = transformers.AutoTokenizer.from_pretrained(name)(text).input_ids[:150]
    flags = ["-ctk", "q8_0", "-ctv", "q8_0", "-ub", 128]
    fitted = passes(quantise(tmp_path / "model.gguf", "Q4_K_M"), *flags, tokens=tokens)
    assert {"input_q8_0", "input_q8_k", "rotated_cache", "interleaved_keys"} <= fitted


@pytest.mark.parametrize("kind", ["Q8_0", "Q4_0", "Q4_K_M"])
def test_small_faults_are_located(converted, bench, tmp_path, kind):
    def first_wrong(file):
        done = bench("verify", "--model", file, "--dump", tmp_path / "dump", "--isolated-only")
        assert done.returncode == 1, done.stdout + done.stderr
        return done.json["first"]["tensor"], done.json["first"]["step"]

    file = quantise(converted / "llama.gguf", kind)
    dump = record(file, tmp_path / "dump", "--all-logits")
    changed = shutil.copy(file, tmp_path / "changed.gguf")
    tensors = gguf.GGUFReader(changed, "r+").tensors
    next(each for each in tensors if each.name == "blk.1.ffn_up.weight").data[9, 25] ^= 1
    assert first_wrong(changed) == (FAULTY, 0)

    array = dump / f"steps/2/{FAULTY}.npy"
    np.save(array, np.load(array) * np.float32(1.001))
    assert first_wrong(file) == (FAULTY, 2)


def test_llama_cpp_ignores_that_gpt_oss_does_not_truncate_its_yarn_ramp(converted, bench, tmp_path):
    file = shutil.copy(converted / "gpt_oss.gguf", tmp_path / "published.gguf")
    gguf.GGUFReader(file, "r+").fields["gpt-oss.rope.scaling.yarn_truncate"].parts[-1][:] = False
    done = bench("verify", "--model", file, "--dump", record(file, tmp_path / "dump"))
    assert done.returncode == 1 and "[rope_yarn_truncate]" in done.stdout


def test_a_split_file_generates_and_lists_as_the_whole(converted, bench, tmp_path):
    def tokens(file):
        done = bench("generate", "--model", file, "--tokens", "5,6,7", "--no-roof")
        assert done.returncode == 0, done.stderr
        return done.json["sequences"][0]["tokens"]

    whole = converted / "gemma3.gguf"
    llama_cpp.tool("llama-gguf-split", "--split-max-tensors", 30, whole, tmp_path / "part")
    parts = sorted(tmp_path.glob("part-*.gguf"))
    assert len(parts) == 3
    assert tokens(parts[0]) == tokens(parts[2]) == tokens(converted / "gemma3")
    parts[1].unlink()
    refused = bench("generate", "--model", parts[0], "--tokens", "5")
    assert refused.returncode == 2 and parts[1].name in refused.stderr


def test_a_sweep_takes_its_shapes_from_a_gguf(converted, bench):
    flags = ["--suite", "gqa_decode", "--backend", "cpu", "--shard", "1/40"]
    done = bench("check", "--model", converted / "qwen3.gguf", *flags)
    assert done.returncode == 0, done.stdout + done.stderr


def test_another_type_is_refused_by_name(converted, bench):
    done = bench("generate", "--model", quantise(converted / "llama.gguf", "TQ2_0"), "--tokens", 5)
    assert done.returncode == 2 and "is TQ2_0, which is not read" in done.stderr


def test_an_adapter_and_a_control_vector(converted, bench, tmp_path):
    folder, file = converted / "llama", converted / "llama.gguf"
    model = tiny_models.with_adapter(
        transformers.AutoModelForCausalLM.from_pretrained(folder), tmp_path / "lora"
    )
    adapter = tmp_path / "lora.gguf"
    script = llama_cpp.FOLDER / "source/convert_lora_to_gguf.py"
    llama_cpp.run(sys.executable, script, "--base", folder, "--outfile", adapter, tmp_path / "lora")
    direction = np.random.default_rng(0).normal(size=model.config.hidden_size)
    vector = [
        "--control-vector",
        tiny_models.save_control_vector(tmp_path / "v.gguf", {1: direction}),
    ]
    dump = record(file, tmp_path / "dump", "--lora", adapter, *vector)
    for weights, lora in [(file, adapter), (file, tmp_path / "lora"), (folder, adapter)]:
        done = bench("verify", "--model", weights, "--dump", dump, "--lora", lora, *vector)
        assert done.returncode == 0, done.stdout + done.stderr
    without = bench("verify", "--model", file, "--dump", dump, "--lora", adapter)
    assert without.json["first"]["tensor"] == "model.layers.1"
