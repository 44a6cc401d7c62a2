"""Faults in how a model's ops are joined, and the advice for a dump that shows little."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import hf_bugs
import numpy as np
import pytest
import tiny_models
import torch
import transformers
from torch import Tensor

import plumbline

Verify = Callable[..., dict[str, Any]]
PROMPTS = [list(range(5, 23)), list(range(40, 51))]


@pytest.fixture
def dump(tmp_path: Path) -> Path:
    return tmp_path / "dump.h5"


@pytest.fixture
def llama(root: Path) -> Path:
    return root / "data/fixtures/llama-6x2"


@pytest.fixture
def verify(build: Path, command: Callable[..., Any], dump: Path) -> Verify:
    def run(model: Path) -> dict[str, Any]:
        flags = ["--model", model, "--dump", dump, "--isolated-only"]
        outcome = command("verify", *flags, program=[build / "bin/bench"])
        assert outcome.returncode == 1, outcome.stdout + outcome.stderr
        return outcome.json["first"]

    return run


def drop(dump: Path, pattern: str = r"model\.layers\.\d+\..*") -> None:
    with h5py.File(dump, "r+") as file:
        for step in file["steps"].values():
            for name in [key for key in step if re.fullmatch(pattern, key)]:
                del step[name]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "name", ["weight_of_another_layer", "layer_of_another_layer", "k_cached_before_rope"]
)
def test_layer_outputs_are_enough(llama: Path, dump: Path, verify: Verify, name: str, dtype: str):
    hf_bugs.export_with_bug(llama, dtype, 1, name, dump)
    drop(dump)
    first = verify(llama)
    assert (first["tensor"], first["causes"]) == ("model.layers.1", [hf_bugs.BUGS[name].cause])
    assert "Next, record the" in first["diagnosis"]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_norm_after_the_sum(tmp_path: Path, dump: Path, verify: Verify, dtype: str) -> None:
    folder = tiny_models.save("gemma2", tmp_path / "model")
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, attn_implementation="eager"
    )
    layer = model.model.layers[1]
    residuals = []
    layer.pre_feedforward_layernorm.register_forward_pre_hook(lambda _, x: residuals.append(x[0]))
    layer.post_feedforward_layernorm.register_forward_pre_hook(lambda _, x: x[0] + residuals[-1])
    layer.register_forward_hook(lambda *_: layer.normed)
    layer.post_feedforward_layernorm.register_forward_hook(
        lambda _, x, y: setattr(layer, "normed", y)
    )
    plumbline.export(model, PROMPTS, dump, decode_steps=1)
    for tensor in ("model.layers.1.post_feedforward_layernorm", "model.layers.1"):
        first = verify(folder)
        assert (first["tensor"], first["causes"]) == (tensor, ["ops_swapped"]), first["diagnosis"]
        drop(dump)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_q_and_k_normalised_after_rope(
    tmp_path: Path, dump: Path, verify: Verify, monkeypatch: pytest.MonkeyPatch, dtype: str
) -> None:
    folder = tiny_models.save("qwen3", tmp_path / "model", num_hidden_layers=1)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, attn_implementation="eager"
    )
    attention = model.model.layers[0].self_attn
    q_norm, k_norm = attention.q_norm, attention.k_norm
    attention.q_norm = attention.k_norm = torch.nn.Identity()
    modeling = transformers.models.qwen3.modeling_qwen3
    rotate = modeling.apply_rotary_pos_emb

    def then_normalise(*arguments: Tensor) -> tuple[Tensor, Tensor]:
        q, k = rotate(*arguments)
        return q_norm(q), k_norm(k)

    monkeypatch.setattr(modeling, "apply_rotary_pos_emb", then_normalise)
    plumbline.export(model, PROMPTS, dump, decode_steps=1)
    for dropped in (r".*\.[qk]_norm", r"model\.layers\.\d+\..*"):
        drop(dump, dropped)
        first = verify(folder)
        assert first["causes"] == ["ops_swapped"], first["diagnosis"]
        assert "q_norm computed after model.layers.0.self_attn.q_rope" in first["diagnosis"]


def test_a_cause_must_hold_in_the_later_steps(llama: Path, dump: Path, verify: Verify) -> None:
    name = "model.layers.1.mlp.up_proj"
    hf_bugs.export(hf_bugs.load(llama, "float32"), dump)
    with h5py.File(dump, "r+") as file:
        file[f"steps/0/{name}"][:] *= 2
    assert verify(llama)["causes"] == ["output_factor"]
    with h5py.File(dump, "r+") as file:
        file[f"steps/1/{name}"][:] += 1
    assert verify(llama)["causes"] == []


def test_an_error_near_the_rounding_asks_for_fp32(llama: Path, dump: Path, verify: Verify) -> None:
    model = hf_bugs.load(llama, "bfloat16")
    projection = model.model.layers[1].mlp.up_proj
    projection.register_forward_hook(lambda _, x, y: y * (1 + y.sign().roll(1, -1) / 100))
    hf_bugs.export(model, dump)
    assert "Next, run the model in fp32" in verify(llama)["diagnosis"]

    hf_bugs.export(hf_bugs.load(llama, "float32"), dump)
    with h5py.File(dump, "r+") as file:
        values = file["steps/0"].pop("model.layers.1.mlp.up_proj")[:]
        values *= 1 + np.roll(np.sign(values), 1, -1) / 500
        file["steps/0/model.layers.1.mlp.up_proj"] = values.astype(np.float16)
    assert "Next, store the tensors in fp32" in verify(llama)["diagnosis"]


def test_a_dump_that_passes_but_shows_little_says_so(
    build: Path, command: Callable[..., Any], llama: Path, dump: Path
) -> None:
    def remarks() -> str:
        flags = ["--model", llama, "--dump", dump, "--isolated-only"]
        outcome = command("verify", *flags, program=[build / "bin/bench"])
        assert outcome.returncode == 0
        return outcome.stdout

    hf_bugs.export(hf_bugs.load(llama, "bfloat16"), dump)
    assert "fp32" not in remarks()
    drop(dump)
    assert re.search(r"such as model\.layers\.0\..*, or run the model in fp32", remarks())
    with h5py.File(dump, "r+") as file:
        file["steps/0/model.norm"] = file["steps/0"].pop("model.norm")[:].astype(np.float16)
    assert "model.norm is stored in fp16" in remarks()
