"""The families with latent or linear attention, and RoPE that changes with the length."""

import json
import shutil
import sys

import h5py
import pytest
import tiny_models
import torch
import transformers
from safetensors.torch import load_file, save_file

import plumbline

NAMES = ["deepseek_v3", "qwen3_next", "qwen3_5", "qwen3_5_moe"]
# The first is longer than one of transformers' chunks of 64.
PROMPTS = [[3 + 7 * i % 90 for i in range(80)], list(range(30, 41))]


@pytest.fixture
def dump(tmp_path):
    return tmp_path / "dump.h5"


def loaded(folder, dtype="float32"):
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, attn_implementation="eager", experts_implementation="eager"
    )


def assert_passes(outcome):
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("name", NAMES)
def test_both_references_pass_an_honest_dump(saved, dump, bench, name, dtype):
    plumbline.export(saved(name), PROMPTS, dump, dtype=dtype, prefill_chunk=75, decode_steps=2)
    assert_passes(bench("verify", "--model", saved(name), "--dump", dump, "--min-coverage", 1))
    assert plumbline.verify(saved(name), dump, reference="torch")["verdict"] == "pass"


def setting(path, value):
    def plant(model, _):
        owner, _, name = path.rpartition(".")
        holder = model.get_submodule(owner)
        if torch.is_tensor(getattr(holder, name)):
            getattr(holder, name).data.fill_(value)
        else:
            setattr(holder, name, value)

    return plant


def wrapping(function, wrap):
    """Replaces a function of the model's source file."""

    def plant(model, monkeypatch):
        source = sys.modules[type(model).__module__]
        monkeypatch.setattr(source, function, wrap(getattr(source, function)))

    return plant


def given(**changed):
    return lambda function: lambda *args, **kwargs: function(*args, **kwargs | changed)


def without_cache(convolve):
    return lambda conv, x, _cache, *args, **kwargs: convolve(conv, x, None, *args, **kwargs)


def biased_weights(model, _):
    def replace(router, _args, output):
        logits, _, choices = output
        scores = (logits.sigmoid() + router.e_score_correction_bias).gather(1, choices)
        return logits, scores / scores.sum(1, keepdim=True) * router.routed_scaling_factor, choices

    model.layers[1].mlp.gate.register_forward_hook(replace)


def halves_for_pairs(model, _):
    model.config.rope_interleave = False


CHUNKED, RECURRENT = "torch_chunk_gated_delta_rule", "torch_recurrent_gated_delta_rule"
DELTA = "0.linear_attn.delta"
# The family, the fault, and the step, the tensor and the cause of the first difference.
FAULTS = [
    (
        "deepseek_v3",
        setting("layers.1.self_attn.scaling", 24**-0.5),
        0,
        "1.self_attn.sdpa",
        "attention_scale",
    ),
    ("deepseek_v3", halves_for_pairs, 0, "0.self_attn.q_rope", "rope_interleaved"),
    ("deepseek_v3", biased_weights, 0, "1.mlp.router_weights", "router_bias"),
    (
        "deepseek_v3",
        setting("layers.1.mlp.gate.e_score_correction_bias", 0),
        0,
        "1.mlp.router_choices",
        "router_bias",
    ),
    (
        "deepseek_v3",
        setting("layers.1.mlp.gate.topk_group", 4),
        0,
        "1.mlp.router_choices",
        "router_groups",
    ),
    (
        "deepseek_v3",
        setting("layers.1.mlp.gate.routed_scaling_factor", 1),
        0,
        "1.mlp.router_weights",
        "expert_scale_dropped",
    ),
    ("qwen3_next", wrapping(CHUNKED, given(initial_state=None)), 1, DELTA, "state_lost"),
    ("qwen3_5", wrapping(RECURRENT, given(initial_state=None)), 2, DELTA, "state_lost"),
    ("qwen3_5", wrapping(CHUNKED, given(use_qk_l2norm_in_kernel=False)), 0, DELTA, "delta_norm"),
    (
        "qwen3_5_moe",
        wrapping("causal_conv1d_forward", without_cache),
        1,
        "0.linear_attn.conv",
        "state_lost",
    ),
    ("qwen3_5_moe", setting("layers.0.linear_attn.dt_bias", 0), 0, DELTA, "delta_decay"),
]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("name", "plant", "step", "tensor", "cause"),
    FAULTS,
    ids=[f"{f[0]}-{f[2]}-{f[4]}" for f in FAULTS],
)
def test_a_fault_is_located_and_named(
    saved, dump, bench, monkeypatch, name, plant, step, tensor, cause, dtype
):
    model = loaded(saved(name), dtype)
    plant(model.model, monkeypatch)
    plumbline.export(model, [list(range(3, 20)), PROMPTS[1]], dump, prefill_chunk=9, decode_steps=1)
    outcome = bench("verify", "--model", saved(name), "--dump", dump, "--isolated-only")
    assert outcome.returncode == 1, outcome.stderr
    first = outcome.json["first"]
    assert (first["step"], first["tensor"]) == (step, f"model.layers.{tensor}")
    assert first["causes"][:1] == [cause], first["diagnosis"]


@pytest.mark.parametrize(
    ("name", "path"),
    [("deepseek_v3", "1.self_attn.q_b_proj"), ("qwen3_next", "0.linear_attn.norm")],
)
def test_both_references_find_the_same_fault(saved, dump, name, path):
    model = loaded(saved(name), "bfloat16")
    model.model.layers.get_submodule(path).weight.data *= 1.03
    plumbline.export(model, PROMPTS[1:], dump, decode_steps=1)
    for reference in ("builtin", "torch"):
        first = plumbline.verify(saved(name), dump, reference=reference)["first"]
        assert (first["step"], first["tensor"]) == (0, f"model.layers.{path}")


@pytest.mark.parametrize("name", ["deepseek_v3", "qwen3_next"])
def test_a_recording_of_every_module_with_padding_anywhere(saved, dump, bench, name):
    model, ids = loaded(saved(name)), torch.arange(24).view(2, 12)
    mask = torch.ones_like(ids)
    mask[0, -3:] = mask[1, 4:6] = 0
    with torch.no_grad(), plumbline.record(model, dump):
        model(ids, attention_mask=mask)
    assert_passes(bench("verify", "--model", saved(name), "--dump", dump, "--min-coverage", 1))


def test_each_pair_turns_by_the_position_of_its_axis(saved, dump, bench):
    model, ids = loaded(saved("qwen3_5")), torch.arange(12)[None]
    with torch.no_grad(), plumbline.record(model, dump):
        model(ids, position_ids=torch.stack([ids, ids // 4 + 20, ids % 4 + 40]))
    assert_passes(bench("verify", "--model", saved("qwen3_5"), "--dump", dump))
    with h5py.File(dump, "r+") as file:
        del file["steps/0/axis_position_ids"]
    first = bench("verify", "--model", saved("qwen3_5"), "--dump", dump).json["first"]
    assert first["tensor"] == "model.layers.1.self_attn.q_rope"


LONG_ROPE = {
    "short_factor": [1 + i / 8 for i in range(8)],
    "long_factor": [2.0 + i for i in range(8)],
}


@pytest.mark.parametrize(
    ("rope", "length"),
    [
        ({"rope_type": "dynamic", "factor": 4.0}, 12),
        ({"rope_type": "longrope", "original_max_position_embeddings": 12} | LONG_ROPE, 96),
    ],
    ids=["dynamic", "longrope"],
)
def test_the_frequencies_follow_the_length(tmp_path, dump, bench, rope, length):
    settings = {"rope_parameters": rope | {"rope_theta": 100.0}, "max_position_embeddings": length}
    folder = tiny_models.save("llama", tmp_path / "model", **settings)
    plumbline.export(folder, PROMPTS[1:], dump, decode_steps=4)
    assert_passes(bench("verify", "--model", folder, "--dump", dump))

    prompt, model = PROMPTS[0][:20], loaded(folder)
    flags = [
        f"--tokens={','.join(map(str, prompt))}",
        "--prefill-chunk=8",
        "--max-new-tokens=1",
        "--no-roof",
    ]
    assert_passes(bench("generate", "--model", folder, *flags, "--logits=logits"))
    whole = loaded(folder)(torch.tensor([prompt])).logits[0, -1:].detach()
    torch.testing.assert_close(load_file(tmp_path / "logits")["0"], whole, atol=1e-4, rtol=0)

    model.model.rotary_emb.rope_type = "default"  # it keeps its first frequencies
    plumbline.export(model, PROMPTS[1:], dump, decode_steps=4)
    first = bench("verify", "--model", folder, "--dump", dump).json["first"]
    assert (first["step"], first["tensor"]) == (2, "model.layers.0.self_attn.q_rope")


def test_queries_without_a_rank_and_a_quantised_expansion(tmp_path, dump, bench):
    folder = tiny_models.save(
        "deepseek_v3", tmp_path / "model", q_lora_rank=None, rope_interleave=False
    )
    weights = {name: w.clone() for name, w in load_file(folder / "model.safetensors").items()}
    name = "model.layers.0.self_attn.kv_b_proj.weight"
    codes, scales = (weights[name] * 64).to(torch.float8_e4m3fn), torch.tensor([[1 / 64], [1 / 32]])
    weights[name] = codes.float() * scales.repeat_interleave(128, 0)[: len(codes)]
    save_file(weights, folder / "model.safetensors")
    plumbline.export(folder, PROMPTS[1:], dump, decode_steps=1)

    quantised = shutil.copytree(folder, tmp_path / "fp8")
    save_file(weights | {name: codes, f"{name}_scale_inv": scales}, quantised / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    (quantised / "config.json").write_text(json.dumps(config))
    assert_passes(bench("verify", "--model", quantised, "--dump", dump))
