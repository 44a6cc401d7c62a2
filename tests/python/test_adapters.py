"""LoRA adapters against PEFT, control vectors, and embeddings in place of token ids."""

import numpy as np
import peft
import pytest
import tiny_models
import torch
from transformers import AutoModelForCausalLM

import plumbline

PROMPT = list(range(3, 20))
HIDDEN = tiny_models.SHAPE["hidden_size"]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tiny_models.save("qwen2", tmp_path_factory.mktemp("base"), num_hidden_layers=4)


@pytest.fixture
def dump(tmp_path):
    return tmp_path / "dump.h5"


@pytest.fixture
def verify(bench, base, dump):
    def run(*flags, code=0):
        outcome = bench("verify", "--model", base, "--dump", dump, *flags)
        assert outcome.returncode == code, outcome.stdout + outcome.stderr
        return outcome.stderr if code == 2 else outcome.json

    return run


def loaded(folder, dtype="float32"):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, attn_implementation="eager")


def tokens_of(model):
    ids = model.generate(
        input_ids=torch.tensor([PROMPT]), max_new_tokens=12, eos_token_id=None, do_sample=False
    )
    return ids[0, len(PROMPT) :].tolist()


def our_tokens(bench, folder, *flags):
    prompt = ",".join(map(str, PROMPT))
    outcome = bench(
        "generate",
        "--model",
        folder,
        "--tokens",
        prompt,
        "--max-new-tokens=12",
        "--ignore-eos",
        "--no-roof",
        "--greedy",
        "--dtype=fp32",
        *flags,
    )
    assert outcome.returncode == 0, outcome.stderr
    return outcome.json["sequences"][0]["tokens"]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_pefts_run_passes_with_its_adapter_alone(base, tmp_path, dump, verify, dtype):
    model = tiny_models.with_adapter(
        loaded(base, dtype),
        tmp_path / "lora",
        rank_pattern={"v_proj": 2},
        alpha_pattern={"mlp.up_proj": 3},
    )
    plumbline.export(model, [PROMPT, PROMPT[:5]], dump, decode_steps=2)
    assert verify("--lora", tmp_path / "lora")["coverage"]["share"] == 1
    assert verify(code=1)["first"]["tensor"] == "model.layers.0.self_attn.q_proj"


def test_several_adapters_with_scales(base, tmp_path, dump, verify, bench):
    model = tiny_models.with_adapter(loaded(base), tmp_path / "first", use_rslora=True)
    tiny_models.with_adapter(
        loaded(base), tmp_path / "second", seed=1, target_modules=["q_proj", "lm_head"]
    )
    model.load_adapter(tmp_path / "second", "second")
    model.base_model.set_adapter(["default", "second"])
    for module in model.modules():
        if isinstance(module, peft.tuners.lora.LoraLayer):
            module.set_scale("second", -0.5)
    flags = ["--lora", tmp_path / "first", "--lora", f"{tmp_path}/second:-0.5"]
    plumbline.export(model, [PROMPT], dump, decode_steps=1)
    verify(*flags)
    assert our_tokens(bench, base, *flags) == tokens_of(model) != tokens_of(loaded(base))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("factor", "cause", "text"),
    [
        (0, "adapter_ignored", "without the adapter"),
        (1, "adapter_scale", "times 1, where alpha 16 over rank 8 gives 2"),
    ],
)
def test_a_misapplied_adapter_is_named(base, tmp_path, dump, verify, dtype, factor, cause, text):
    model = tiny_models.with_adapter(loaded(base, dtype), tmp_path / "lora")
    model.get_base_model().model.layers[1].mlp.up_proj.scaling["default"] = factor
    plumbline.export(model, [PROMPT], dump)
    first = verify("--lora", tmp_path / "lora", code=1)["first"]
    assert (first["tensor"], first["causes"][:1]) == ("model.layers.1.mlp.up_proj", [cause])
    assert text in first["diagnosis"]


def test_an_engine_that_never_loaded_the_adapter(base, tmp_path, dump, verify):
    tiny_models.with_adapter(loaded(base), tmp_path / "lora")
    plumbline.export(base, [PROMPT], dump, dtype="bf16")
    assert verify("--lora", tmp_path / "lora", code=1)["first"]["causes"] == ["adapter_ignored"]


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"use_dora": True}, "use_dora"),
        ({"modules_to_save": ["norm"]}, "norm.weight, which is no LoRA matrix"),
        ({"alpha_pattern": {"(q|k)_proj": 2}}, "alpha_pattern"),
    ],
)
def test_what_is_not_plain_lora_is_refused(base, tmp_path, dump, verify, settings, named):
    tiny_models.with_adapter(loaded(base), tmp_path / "lora", **settings)
    plumbline.export(base, [PROMPT], dump)
    assert named in verify("--lora", tmp_path / "lora", code=2)


def test_another_models_files_are_refused(base, tmp_path, dump, verify):
    other = tiny_models.save("llama", tmp_path / "other", hidden_size=48)
    tiny_models.with_adapter(loaded(other), tmp_path / "lora")
    plumbline.export(base, [PROMPT], dump)
    assert "an adapter of another model" in verify("--lora", tmp_path / "lora", code=2)
    assert "no scale" in verify("--lora", f"{tmp_path}/lora:nan", code=2)
    vector = tiny_models.save_control_vector(tmp_path / "v.gguf", {4: np.ones(HIDDEN)})
    assert "direction.1 to direction.3" in verify("--control-vector", vector, code=2)
    assert "no LoRA adapter" in verify("--lora", vector, code=2)
    assert "would overwrite" in verify(
        "--control-vector", f"{vector}:2", "--out", vector.parent / "v.gguf", code=2
    )


def steered(model, directions):
    for layer, direction in directions.items():
        vector = torch.tensor(direction, dtype=model.dtype)
        model.model.layers[layer].register_forward_hook(
            lambda _, args, output, vector=vector: output + vector
        )
    return model


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("shift", "strength", "layer", "cause"),
    [
        (0, 0.5, None, None),
        (-1, 0.5, 0, "vector_layer"),
        (1, 0.5, 1, "vector_ignored"),
        (0, 1, 1, "vector_strength"),
    ],
)
def test_a_control_vector(
    base, tmp_path, dump, verify, bench, dtype, shift, strength, layer, cause
):
    directions = {at: np.random.default_rng(at).normal(size=HIDDEN) for at in (1, 2)}
    flag = (
        f"--control-vector={tiny_models.save_control_vector(tmp_path / 'v.gguf', directions)}:0.5"
    )
    model = steered(
        loaded(base, dtype), {at + shift: strength * directions[at] for at in directions}
    )
    plumbline.export(model, [PROMPT], dump, decode_steps=1)
    first = verify(flag, code=1 if cause else 0)["first"]
    if cause:
        assert (first["tensor"], first["causes"][:1]) == (f"model.layers.{layer}", [cause])
    elif dtype == "float32":
        assert our_tokens(bench, base, flag) == tokens_of(model) != tokens_of(loaded(base))


@pytest.mark.parametrize(
    ("name", "dtype"), [("llama", "float32"), ("gemma3", "bfloat16"), ("qwen3_5", "float16")]
)
def test_a_prompt_of_embeddings_and_then_tokens(tmp_path, dump, bench, name, dtype):
    folder = tiny_models.save(name, tmp_path / "model")
    model = loaded(folder, dtype)
    rows = torch.randn(2, 9, HIDDEN, generator=torch.Generator().manual_seed(0)).to(model.dtype)

    def outcome():
        with plumbline.record(model, dump):
            model.generate(inputs_embeds=rows, max_new_tokens=3, eos_token_id=None)
        return bench("verify", "--model", folder, "--dump", dump)

    honest = outcome()
    assert honest.returncode == 0, honest.stdout + honest.stderr
    model.model.layers[0].register_forward_pre_hook(lambda _, args: (args[0].roll(1, 1), *args[1:]))
    first = outcome().json["first"]
    assert (first["step"], first["tensor"]) == (0, "model.layers.0.input_layernorm")
