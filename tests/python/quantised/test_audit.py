"""A converter's mistakes are named, through the rounding of the format."""

import shutil

import gguf
import llama_cpp
import numpy as np
import pytest

pytestmark = llama_cpp.required
LAYER = "model.layers.1."


def uninterleaved(tensors, _):
    rows = tensors["blk.1.attn_k.weight"]
    rows[:] = rows.reshape(2, 32, 2, -1).swapaxes(1, 2).reshape(rows.shape).copy()
    return LAYER + "self_attn.k_proj.weight", "row_permutation"


def interleaved(tensors, _):
    rows = tensors["blk.1.attn_q.weight"]
    rows[:] = rows.reshape(4, 2, 32, -1).swapaxes(1, 2).reshape(rows.shape).copy()
    return LAYER + "self_attn.q_proj.weight", "row_permutation"


def norm_without_its_one(tensors, _):
    tensors["blk.1.attn_norm.weight"] -= 1
    return LAYER + "input_layernorm.weight", "norm_offset"


def another_theta(_, fields):
    fields["qwen3.rope.freq_base"].parts[-1][:] = 5e5
    return "model.layers.0.self_attn.q_rope", "position_setting"


def scaling_left_out(tensors, _):
    tensors["rope_freqs.weight"][:] = 1
    return "model.layers.0.self_attn.q_rope", "position_setting"


def another_epsilon(_, fields):
    fields["qwen3.attention.layer_norm_rms_epsilon"].parts[-1][:] = 1e-5
    return "model.layers.0.input_layernorm", "setting"


def gate_as_up(tensors, _):
    tensors["blk.1.ffn_up.weight"][:] = tensors["blk.1.ffn_gate.weight"]
    return LAYER + "mlp.up_proj.weight", "wrong_tensor"


def one_row_lost(tensors, _):
    tensors["blk.1.ffn_down.weight"][200] = np.uint8(0)
    return LAYER + "mlp.down_proj.weight", None


@pytest.mark.parametrize(
    ("family", "mistake"),
    [
        ("llama", uninterleaved),
        ("qwen3", interleaved),
        ("gemma3", norm_without_its_one),
        ("qwen3", another_theta),
        ("llama", scaling_left_out),
        ("qwen3", another_epsilon),
        ("qwen3", gate_as_up),
        ("qwen3", one_row_lost),
    ],
)
def test_a_mistake_is_the_only_finding(converted, bench, tmp_path, family, mistake):
    right = llama_cpp.quantise(converted / f"{family}.gguf", "Q4_K_M")
    file = gguf.GGUFReader(shutil.copy(right, tmp_path / "wrong.gguf"), "r+")
    due = mistake({tensor.name: tensor.data for tensor in file.tensors}, file.fields)
    done = bench("audit", "--model", tmp_path / "wrong.gguf", "--source", converted / family)
    assert done.returncode == 1, done.stdout + done.stderr
    assert [(each["tensor"], each["cause"]) for each in done.json["findings"]] == [due]
