"""Mixtures of experts from transformers: their checkpoints, near ties, and the usual port bugs."""

import json
import re
import shutil
import subprocess

import h5py
import numpy as np
import pytest
import tiny_models
import torch
import transformers
from safetensors.torch import load_file, save_file

import plumbline

PROMPTS = [list(range(3, 33)), list(range(40, 61))]
BLOCK = "model.layers.1.mlp"
# What a dump leaves out.
SPARSE = {
    "nothing": "$^",
    "logits": r".*router_logits",
    "choices": r".*router_choices",
    "routing": r".*router_.*",
    "all but choices": r"model\.layers\.\d+\.(?!.*router_choices)",
    "all inside layers": r"model\.layers\.\d+\.",
}
PATTERNS = SPARSE | {"all but logits": r"model\."}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("moe")
    return {name: tiny_models.save(name, root / name) for name in ("qwen3_moe", "gpt_oss")}


def load(folder, dtype="float32", experts="eager"):
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, attn_implementation="eager", experts_implementation=experts
    ).requires_grad_(False)


@pytest.fixture
def export(tmp_path):
    def run(model):
        plumbline.export(model, PROMPTS, tmp_path / "dump.h5", decode_steps=2)
        return tmp_path / "dump.h5"

    return run


@pytest.fixture
def verify(build, tmp_path):
    def run(folder, dump, without="nothing", backend="cpu"):
        sparse, report = shutil.copy(dump, tmp_path / "sparse.h5"), tmp_path / "verify.json"
        with h5py.File(sparse, "r+") as file:
            for step in file["steps"].values():
                for name in [name for name in step if re.match(PATTERNS[without], name)]:
                    del step[name]
        flags = ["--model", folder, "--dump", sparse, "--backend", backend, "--json", report]
        done = subprocess.run([build / "bin/bench", "verify", *flags], capture_output=True)
        assert done.returncode in (0, 1), done.stderr
        return json.loads(report.read_text())["first"]

    return run


def rewrite(folder, to, edit, **config):
    """A copy of a checkpoint, with its tensors edited and keys added to its config."""
    shutil.copytree(folder, to)
    tensors = load_file(to / "model.safetensors")
    edit(tensors)
    save_file({name: t.contiguous() for name, t in tensors.items()}, to / "model.safetensors")
    path = to / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | config))
    return to


@pytest.fixture(scope="module")
def mxfp4(folders, tmp_path_factory):
    """gpt-oss as it is published, and the same as transformers decodes it."""
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    generator = torch.Generator().manual_seed(0)
    packed = {}

    def pack(tensors):
        for name in [name for name in tensors if re.search(r"experts\.\w+_proj$", name)]:
            experts, depth, rows = tensors.pop(name).shape
            shape = (experts, rows, depth // 32)
            packed[name] = (
                torch.randint(256, (*shape, 16), generator=generator, dtype=torch.uint8),
                torch.randint(121, 125, shape, generator=generator, dtype=torch.uint8),
            )
            tensors[f"{name}_blocks"], tensors[f"{name}_scales"] = packed[name]

    def decoded(edit_blocks=lambda blocks: blocks, dtype="float32"):
        model = load(folders["gpt_oss"], dtype)
        for name, (blocks, scales) in packed.items():
            model.get_parameter(name).copy_(convert_moe_packed_tensors(edit_blocks(blocks), scales))
        return model

    to = tmp_path_factory.mktemp("mxfp4") / "model"
    config = {"quantization_config": {"quant_method": "mxfp4"}}
    return rewrite(folders["gpt_oss"], to, pack, **config), decoded


@pytest.mark.parametrize(("dtype", "backend"), [("float32", "cpu"), ("bfloat16", "cuda-emulated")])
def test_mxfp4_is_read_as_transformers_decodes_it(mxfp4, export, verify, dtype, backend):
    folder, decoded = mxfp4
    assert verify(folder, export(decoded(dtype=dtype)), backend=backend) is None


def test_the_exporter_takes_an_mxfp4_checkpoint(mxfp4, export, verify):
    assert verify(mxfp4[0], export(mxfp4[0])) is None


def test_swapped_nibbles_are_named(mxfp4, export, verify):
    folder, decoded = mxfp4
    first = verify(folder, export(decoded(lambda blocks: blocks << 4 | blocks >> 4)))
    assert first["tensor"] == "model.layers.0.mlp.experts"
    assert first["causes"] == ["mxfp4_nibble_order"]


def test_experts_stored_one_by_one_or_stacked(folders, export, verify, build, tmp_path):
    model = load(folders["qwen3_moe"])
    dump = export(model)
    one = f"{BLOCK}.experts.7.up_proj.weight"
    assert one in load_file(folders["qwen3_moe"] / "model.safetensors")
    assert verify(folders["qwen3_moe"], dump) is None

    def stack(tensors):
        tensors.clear()
        tensors.update(model.state_dict())

    assert verify(rewrite(folders["qwen3_moe"], tmp_path / "stacked", stack), dump) is None
    broken = rewrite(folders["qwen3_moe"], tmp_path / "broken", lambda tensors: tensors.pop(one))
    flags = ["verify", "--model", broken, "--dump", dump]
    done = subprocess.run([build / "bin/bench", *flags], capture_output=True, text=True)
    assert (done.returncode, one in done.stderr) == (2, True)


@pytest.mark.parametrize("form", ["grouped_mm", "batched_mm"])
def test_other_forms_of_the_experts_pass(folders, export, verify, form):
    assert verify(folders["gpt_oss"], export(load(folders["gpt_oss"], "bfloat16", form))) is None


def test_near_ties_are_rounding_whatever_the_dump_holds(folders, export, verify, tmp_path):
    def pair_up(tensors):
        """Three of four near twins are chosen, so rounding decides nearly every token's route."""
        router = tensors[f"{BLOCK}.gate.weight"]
        router.copy_(router[:2].repeat(4, 1) + router / 200)

    folder = rewrite(folders["qwen3_moe"], tmp_path / "twins", pair_up)
    routes = []
    for dtype in ("float32", "bfloat16"):
        dump = export(load(folder, dtype))
        with h5py.File(dump) as file:
            routes.append(np.sort(file[f"steps/0/{BLOCK}.router_choices"][0]))
    assert (routes[0] != routes[1]).any(axis=-1).sum() >= 5
    for without in SPARSE:
        assert verify(folder, dump, without) is None, without
    # The fp64 run took the back end's turns, or it would be a tenth and more away.
    (chained,) = json.loads((tmp_path / "verify.json").read_text())["chained"]
    assert max(max(row["backend"], row["emulated"]) for row in chained["drift"]) < 0.03


def test_a_clearly_wrong_choice_is_a_fault_whatever_the_dump_holds(folders, export, verify):
    model = load(folders["qwen3_moe"], "bfloat16")
    router = model.get_submodule(f"{BLOCK}.gate")

    def choose_the_worst(x):
        logits = x @ router.weight.T
        chosen, choices = logits.topk(router.top_k, largest=False)
        return logits, chosen.softmax(-1), choices

    router.forward = choose_the_worst
    dump = export(model)
    for without, tensor in zip(
        SPARSE,
        [".mlp.router_choices"] * 2 + [".mlp.experts"] * 2 + [".mlp.router_choices", ""],
        strict=True,
    ):
        first = verify(folders["qwen3_moe"], dump, without)
        assert first["tensor"] == f"model.layers.1{tensor}", without
        assert ("router_ranking" in first["causes"]) == ("choices" in tensor)


@pytest.mark.parametrize("without", ["all inside layers", "all but logits"])
@pytest.mark.parametrize("factor", [1, 1.5])
def test_near_ties_among_many_experts_hide_no_wrong_size(export, verify, tmp_path, without, factor):
    many = {"num_experts": 128, "num_experts_per_tok": 8, "mlp_only_layers": []}
    folder = tiny_models.save("qwen3_moe", tmp_path / "many", num_hidden_layers=4, **many)
    model = load(folder, "bfloat16")
    for layer in model.model.layers:
        layer.mlp.experts.register_forward_hook(lambda _, __, out: out * factor)
    assert (verify(folder, export(model), without) is None) == (factor == 1)


@pytest.mark.parametrize(
    ("value", "says"),
    [(8, "does not exist"), (-1, "does not exist"), (0.5, "does not exist"), (None, "twice")],
)
def test_an_impossible_choice_is_a_fault(folders, export, verify, value, says):
    dump = export(load(folders["qwen3_moe"]))
    with h5py.File(dump, "r+") as file:
        choices = file["steps/1"].pop(f"{BLOCK}.router_choices")[:].astype(np.float16)
        choices[1, 0, 2] = choices[1, 0, 0] if value is None else value
        file[f"steps/1/{BLOCK}.router_choices"] = choices
    first = verify(folders["qwen3_moe"], dump)
    assert (first["step"], first["tensor"]) == (1, f"{BLOCK}.router_choices")
    assert says in json.dumps(first)


def test_choices_may_come_in_any_order(folders, export, verify):
    dump = export(load(folders["qwen3_moe"], "bfloat16"))
    with h5py.File(dump, "r+") as file:
        for step in file["steps"].values():
            for name in (f"{BLOCK}.router_choices", f"{BLOCK}.router_weights"):
                step[name][:] = step[name][:][..., ::-1]
    for without in ("nothing", "choices"):
        assert verify(folders["qwen3_moe"], dump, without) is None


def swap_gate_and_up(block):
    block.experts.gate_up_proj.copy_(block.experts.gate_up_proj.roll(24, 1))


def read_as_halves(block):
    apply = block.experts._apply_gate
    block.experts._apply_gate = lambda y: apply(torch.stack(y.chunk(2, -1), -1).flatten(-2))


# cause: the family, the first wrong tensor, and how to plant it in the block
BUGS = {
    "router_renormalisation": (
        "qwen3_moe",
        "router_weights",
        lambda block: setattr(block.gate, "norm_topk_prob", False),
    ),
    "gate_up_swapped": ("qwen3_moe", "experts", swap_gate_and_up),
    "gate_up_interleaving": ("gpt_oss", "experts", read_as_halves),
    "clamp_ignored": ("gpt_oss", "experts", lambda block: setattr(block.experts, "limit", 1e9)),
    "activation": ("gpt_oss", "experts", lambda block: setattr(block.experts, "alpha", 1.0)),
    "bias_dropped": ("gpt_oss", "experts", lambda block: block.experts.down_proj_bias.zero_()),
}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("cause", BUGS)
def test_a_port_bug_is_located_and_named(folders, export, verify, cause, dtype):
    family, tensor, plant = BUGS[cause]
    model = load(folders[family], dtype)
    plant(model.get_submodule(BLOCK))
    dump = export(model)
    first = verify(folders[family], dump)
    assert (first["tensor"], first["causes"][:1]) == (f"{BLOCK}.{tensor}", [cause])
    if (cause, dtype) in (("router_renormalisation", "bfloat16"), ("clamp_ignored", "float32")):
        first = verify(folders[family], dump, "all inside layers")
        assert (first["tensor"], first["causes"][:1]) == ("model.layers.1", [cause])


def test_a_back_end_that_names_no_expert_is_wrong(folders, export, command, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import plumbline\n"
        "@plumbline.kernel('top_k', name='mine')\n"
        "def choose(logits, k): return logits.topk(k).indices.int() + 1\n"
    )
    flags = ["--model", folders["qwen3_moe"], "--dump", export(load(folders["qwen3_moe"]))]
    done = command(
        "verify", *flags, "--plugin", "mine.py", "--backend", "mine", "--fallback", "cpu"
    )
    assert done.returncode == 1, done.stderr
    first = done.json["first"]
    assert (first["side"], first["tensor"]) == ("backend", f"{BLOCK}.router_choices")
