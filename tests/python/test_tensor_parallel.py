"""Other families under mpirun, and dumps of an engine that is split among ranks."""

import json
import re
import runpy
from pathlib import Path

import h5py
import pytest
import tiny_models
import torch
import transformers
from safetensors.torch import load_file, save_file

import plumbline

MPIRUN = runpy.run_path(str(Path(__file__).parents[1] / "cli/bench_helpers.py"))["MPIRUN"]
PROMPTS = [list(range(3, 14)), list(range(30, 37))]
DTYPES = ["float32", "bfloat16"]


@pytest.fixture(scope="module")
def biased_llama(tmp_path_factory):
    heads = {"num_attention_heads": 12, "num_key_value_heads": 4}
    folder = tmp_path_factory.mktemp("llama")
    return tiny_models.save("llama", folder, attention_bias=True, **heads)


@pytest.fixture
def dump(tmp_path):
    return tmp_path / "dump.h5"


@pytest.fixture
def verify(build, command, dump):
    def run(model, *flags, ranks=1):
        if ranks > 1 and not (build / "lib/plumbline/mpi.so").exists():
            pytest.skip("built without MPI")
        launcher = [*MPIRUN, "-n", str(ranks)] if ranks > 1 else []
        flags = ["--model", model, "--dump", dump, *flags]
        return command("verify", *flags, program=[*launcher, build / "bin/bench"])

    return run


@pytest.mark.parametrize(
    ("name", "dtype", "last_ops"),
    [
        ("gemma4", "float32", {"o_proj", "down_proj"}),
        ("gemma4", "bfloat16", {"o_proj", "down_proj"}),
        ("gemma4_moe", "bfloat16", {"o_proj", "down_proj", "experts"}),
        ("gpt_oss", "float32", {"o_proj", "experts"}),
    ],
)
def test_a_family_verifies_on_two_and_three_ranks(tmp_path, dump, verify, name, dtype, last_ops):
    model = tiny_models.save(name, tmp_path / name)
    plumbline.export(model, PROMPTS, dump, dtype=dtype, decode_steps=2)
    for ranks, all_reduce in [(2, "fp32"), (3, "model")]:
        outcome = verify(model, "--all-reduce", all_reduce, ranks=ranks)
        assert outcome.returncode == 0, outcome.stdout + outcome.stderr
        reduced = [t["tensor"] for t in outcome.json["tensors"] if "mpi_" in (t["note"] or "")]
        assert {tensor.split(".")[-1] for tensor in reduced} == last_ops


def test_mxfp4_experts_are_split_in_whole_blocks(tmp_path, dump, verify):
    model = tiny_models.save("gpt_oss", tmp_path / "model", intermediate_size=96)
    plumbline.export(model, PROMPTS, dump, dtype="bfloat16")
    # Other weights than the dump's, so only the back end can pass.
    tensors = load_file(model / "model.safetensors")
    generator = torch.Generator().manual_seed(0)
    for name in [name for name in tensors if re.search(r"experts\.\w+_proj$", name)]:
        experts, depth, rows = tensors.pop(name).shape
        blocks = (experts, rows, depth // 32)
        for suffix, low, high, shape in [
            ("blocks", 0, 256, (*blocks, 16)),
            ("scales", 121, 125, blocks),
        ]:
            tensors[f"{name}_{suffix}"] = torch.randint(
                low, high, shape, generator=generator
            ).byte()
    save_file(tensors, model / "model.safetensors")
    config = json.loads((model / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "mxfp4"}
    (model / "config.json").write_text(json.dumps(config))
    checks = [t for t in verify(model, ranks=2).json["tensors"] if t["side"] == "backend"]
    assert {t["status"] for t in checks} == {"passed"}
    assert all("mpi_" in t["note"] for t in checks if t["tensor"].endswith("mlp.experts"))


def export_split(folder, dtype, dump, ranks, combine=sum, bias_on=(0,)):
    """As an engine whose ranks add their rounded parts in turn. Layer 1 may do otherwise."""
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=getattr(torch, dtype), attn_implementation="eager"
    )

    def split(linear, combine, bias_on):
        def forward(x):
            biases = [linear.bias if rank in bias_on else None for rank in range(ranks)]
            shares = zip(x.chunk(ranks, -1), linear.weight.chunk(ranks, -1), biases, strict=True)
            return combine([torch.nn.functional.linear(*share) for share in shares])

        linear.forward = forward

    first, second = model.model.layers
    for linear in (first.self_attn.o_proj, first.mlp.down_proj, second.mlp.down_proj):
        split(linear, sum, (0,))
    split(second.self_attn.o_proj, combine, bias_on)
    with torch.no_grad(), plumbline.record(model, dump, tensor_parallel=ranks):
        model(torch.arange(40).view(2, 20))


def test_an_engine_must_declare_its_ranks_and_its_rounding(biased_llama, dump, verify):
    export_split(biased_llama, "bfloat16", dump, ranks=4)
    assert verify(biased_llama).returncode == 0
    for value, message in [(13, "more than the model's 12"), ("many", "not a number of ranks")]:
        with h5py.File(dump, "r+") as file:
            file.attrs["tensor_parallel"] = value
        outcome = verify(biased_llama)
        assert outcome.returncode == 2 and message in outcome.stderr
    with h5py.File(dump, "r+") as file:
        del file.attrs["tensor_parallel"]
    first = verify(biased_llama).json["first"]
    assert (first["tensor"], first["causes"]) == ("model.layers.0.self_attn.o_proj", [])
    assert "partial_sums" in first["undeclared_rounding"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("cause", "says", "fault"),
    [
        ("all_reduce_dropped", "rank 2 of 4", {"combine": lambda parts: parts[2]}),
        ("rank_missing", "rank 3 of 4", {"combine": lambda parts: sum(parts[:3])}),
        ("all_reduce_averaged", "4 ranks", {"combine": lambda parts: sum(parts) / 4}),
        ("bias_on_every_rank", "4 ranks", {"bias_on": range(4)}),
    ],
)
def test_an_engines_fault_is_named(biased_llama, dump, verify, dtype, cause, says, fault):
    export_split(biased_llama, dtype, dump, ranks=4, **fault)
    first = verify(biased_llama, "--isolated-only").json["first"]
    assert (first["tensor"], first["side"]) == ("model.layers.1.self_attn.o_proj", "dump")
    assert first["causes"][0] == cause and says in first["diagnosis"]


def test_a_dropped_all_reduce_is_named_from_layer_outputs_alone(biased_llama, dump, verify):
    export_split(biased_llama, "float32", dump, ranks=2, combine=lambda parts: parts[0])
    with h5py.File(dump, "r+") as file:
        del file.attrs["tensor_parallel"]
        step = file["steps/0"]
        for name in [key for key in step if re.match(r"model\.layers\.\d+\.", key)]:
            del step[name]
    first = verify(biased_llama, "--isolated-only").json["first"]
    assert (first["tensor"], first["causes"][0]) == ("model.layers.1", "all_reduce_dropped")
    assert "in model.layers.1.self_attn.o_proj" in first["diagnosis"]


def test_a_dropped_all_reduce_of_experts_is_named(tmp_path, dump, verify):
    folder = tiny_models.save("qwen3_moe", tmp_path / "model")
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, attn_implementation="eager", experts_implementation="eager"
    )
    model.model.layers[1].mlp.experts.down_proj.data[..., :12] = 0
    plumbline.export(model, PROMPTS, dump)
    first = verify(folder, "--isolated-only").json["first"]
    assert first["tensor"] == "model.layers.1.mlp.experts"
    assert first["causes"][0] == "all_reduce_dropped" and "rank 1 of 2" in first["diagnosis"]


def test_a_python_all_reduce_is_held_to_its_declared_rounding():
    def ring(parts):
        return sum(parts.unbind(1))

    sizes = {"dtype": "bf16", "tokens": 4, "hidden": 256, "ranks": 8}
    declared = plumbline.kernel("all_reduce", name="declared", rounding="all_reduce")(ring)
    assert plumbline.check(declared, **sizes).ok
    undeclared = plumbline.kernel("all_reduce", name="undeclared")(lambda parts: ring(parts))
    assert not plumbline.check(undeclared, **sizes).ok
