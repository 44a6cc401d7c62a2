"""Right dumps at the edges of what 16 bits can do."""

import h5py
import numpy as np
import pytest
import tiny_models
import torch
import transformers

import plumbline

PROMPTS = [list(range(3, 33))]


def load(folder, dtype):
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, attn_implementation="eager", experts_implementation="eager"
    ).requires_grad_(False)


@pytest.fixture
def verify(build, command, tmp_path):
    def run(folder, model):
        plumbline.export(model, PROMPTS, tmp_path / "dump.h5", decode_steps=2)
        flags = ["--model", folder, "--dump", tmp_path / "dump.h5"]
        done = command("verify", *flags, program=[build / "bin/bench"])
        assert done.returncode == 0, done.stdout + done.stderr
        assert {tensor["status"] for tensor in done.json["tensors"]} == {"passed"}

    return run


@pytest.mark.parametrize("seed", range(3))
def test_sinks_far_above_the_scores(verify, tmp_path, seed):
    """transformers subtracts the row's maximum, here the sink, in bf16."""
    folder = tiny_models.save("gpt_oss", tmp_path / "model", seed)
    model = load(folder, "bfloat16")
    for layer in model.model.layers:
        layer.self_attn.sinks += 6
        layer.self_attn.q_proj.weight /= 8
    model.save_pretrained(folder)
    verify(folder, load(folder, "bfloat16"))


def test_a_residual_past_fp16_recorded_in_fp32(verify, tmp_path):
    folder = tiny_models.save("llama", tmp_path / "model", num_hidden_layers=3)
    model = load(folder, "float16")
    # The sum of these passes 65504, though each alone fits.
    model.model.embed_tokens.weight[:, 5] = 65504
    for layer in model.model.layers:
        layer.input_layernorm.weight[5] = 1
        layer.self_attn.v_proj.weight[:, 5] = 1
        layer.self_attn.o_proj.weight[5] = 10
    model.save_pretrained(folder)

    model.model.layers[0].register_forward_pre_hook(lambda _, x: (x[0].float(), *x[1:]))
    for name, norm in model.named_modules():
        if name.endswith("norm"):
            norm.register_forward_hook(lambda _, __, out: out.to(torch.float16))
    verify(folder, model)
    with h5py.File(tmp_path / "dump.h5") as file:
        assert np.abs(file["steps/0/model.layers.2"]).max() > 70000
