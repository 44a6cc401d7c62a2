import os
import subprocess
from pathlib import Path

import pytest
import torch

import plumbline
from plumbline._peers import backend, library_backend

HEADS = {"heads": 6, "kv_heads": 2, "head_dim": 16}
ROWS = {"tokens": 9, "hidden": 64}
ATTENTION = (
    "plain noncausal vanilla ragged left_padded window softcap bool_mask additive_mask sinks"
)
WORKLOADS = {
    "attention": {
        "variant": ATTENTION.split(),
        "q_len": [1, 9, 40],
        "kv_len": 40,
        "input": "random",
    }
    | HEADS,
    "rope": {"variant": ["plain", "strided", "interleaved", "fused", "yarn"], "tokens": 9} | HEADS,
    "rmsnorm": {"variant": ["plain", "strided", "fused", "per_head"]} | ROWS,
    "attention_backward": {
        "variant": ["plain", "noncausal", "window"],
        "q_len": [9, 40],
        "kv_len": 40,
        "input": "random",
    }
    | HEADS,
    "rope_backward": {"variant": ["plain", "interleaved", "yarn"], "tokens": 9} | HEADS,
    "rmsnorm_backward": {"variant": ["plain", "fused", "per_head"]} | ROWS,
    "linear": {"variant": ["plain", "bias"], "features": 24} | ROWS,
    "gated_activation": {"variant": ["plain", "gelu_tanh", "relu"]} | ROWS,
    "latent_attention": {
        "variant": ["plain", "core", "absorbed", "expanded", "left_padded"],
        "q_len": [1, 9],
        "kv_len": 40,
        "heads": 3,
        "input": "random",
    },
    "gated_delta": {"tokens": [1, 70], "key_heads": 2, "value_heads": 4, "input": "random"},
    "decoder_layer": {"q_len": [1, 9, 40], "kv_len": 40, "hidden": 64, "intermediate": 80} | HEADS,
}
# Without bf16 instructions, OpenVINO's rounding to bf16 is biased, and the verdict rejects it.
OPENVINO_HALF = "bf16" if "avx512_bf16" in Path("/proc/cpuinfo").read_text() else "fp16"
GGML = os.environ.get("PLUMBLINE_GGML_PLUGIN")


@pytest.fixture
def check(tmp_path):
    def run(name, workload, **changes):
        suite = tmp_path / "suite.toml"
        suite.write_text(f'version = 1\nworkload = "{workload}"\n[axes]\ndtype = ["fp32", "bf16"]')
        axes = {"dtype": ["fp32", "bf16"]} | WORKLOADS[workload] | changes
        return plumbline.check(name, suite, **axes)

    return run


@pytest.mark.parametrize(
    ("workload", "form"),
    [
        *(("attention", form) for form in ("sdpa", "sdpa_fp32", "sdpa_folded", "matmul_folded")),
        *(("rope", form) for form in ("addcmul", "rotate_half")),
        *(("rmsnorm", form) for form in ("rms_norm", "vector_norm")),
        *(("linear", form) for form in ("linear", "linear_fp32")),
        *(("attention_backward", form) for form in ("sdpa", "sdpa_fp32")),
        ("rope_backward", "addcmul"),
        *(("rmsnorm_backward", form) for form in ("rms_norm", "closed_form")),
        ("gated_activation", "silu"),
        *(("latent_attention", form) for form in ("absorbed", "expanded")),
        *(("gated_delta", form) for form in ("transformers_recurrent", "transformers_chunk")),
        ("decoder_layer", "LlamaDecoderLayer"),
    ],
)
def test_whichever_form_wins_is_right(workload, form, check, monkeypatch):
    monkeypatch.setattr(
        backend, "fastest", lambda forms, cuda: form if form in forms else min(forms)
    )
    result = check("torch", workload)
    assert result.ok, result
    assert form in {case["kernel"] for case in result.cases}


@pytest.mark.parametrize(
    ("peer", "setting", "dtype"),
    [
        ("onnxruntime", "gqa_fp16", "bf16"),
        ("onnxruntime", "gqa_fp32", "bf16"),
        ("openvino", f"sdpa_stateful_{OPENVINO_HALF.replace('fp', 'f')}", OPENVINO_HALF),
        ("openvino", f"sdpa_folded_{OPENVINO_HALF.replace('fp', 'f')}", OPENVINO_HALF),
        ("openvino", "sdpa_f32", OPENVINO_HALF),
    ],
)
def test_each_setting_of_another_library_is_right(peer, setting, dtype, check, monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")
    monkeypatch.setattr(
        library_backend, "fastest", lambda forms, cuda: setting if setting in forms else min(forms)
    )
    result = check(peer, "attention", variant=["plain", "window", "sinks"], dtype=dtype)
    outcomes = {(case["params"]["variant"], case["status"]) for case in result.cases}
    assert {("plain", "passed"), ("window", "passed"), ("sinks", "unsupported")} <= outcomes
    assert {status for _, status in outcomes} == {"passed", "unsupported"}, result
    assert setting in {case["kernel"] for case in result.cases}


def test_a_library_is_not_timed_beside_spinning_threads(monkeypatch):
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    with pytest.raises(plumbline.InputError, match="OMP_WAIT_POLICY=passive"):
        library_backend.LibraryPeer("openvino", ("openvino",))


def test_a_pinned_peer_has_a_backward_pass(check):
    result = check("torch-sdpa", "attention_backward", dtype="bf16", variant="plain")
    assert result.ok, result


def test_a_pinned_peer_refuses_what_its_kernel_cannot_do(check):
    result = check("torch-sdpa", "attention", variant=["plain", "softcap"], q_len=9, dtype="fp32")
    outcomes = {(case["params"]["variant"], case["status"]) for case in result.cases}
    assert {("plain", "passed"), ("softcap", "unsupported")} <= outcomes and result.ok


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_gpu_peers_say_why_they_are_absent(check):
    with pytest.raises(plumbline.InputError, match="no GPU"):
        check("torch-flash", "attention")


@pytest.mark.skipif("PLUMBLINE_SLOW_TESTS" not in os.environ, reason="compiling takes a minute")
@pytest.mark.parametrize("workload", ["attention", "rope", "rmsnorm", "decoder_layer"])
def test_compiled_forms_are_right(workload, tmp_path):
    suite = {"attention": "gqa_decode"}.get(workload, workload)
    axes = WORKLOADS[workload] | {"variant": "plain", "dtype": "bf16"}
    axes |= {"q_len": 1} if "q_len" in axes else {}
    records = plumbline.sweep("torch-compile", suite, seconds=0.01, **axes)
    assert {record["status"] for record in records} == {"passed"}, records


@pytest.mark.skipif(not GGML, reason="PLUMBLINE_GGML_PLUGIN does not name a ggml.so")
@pytest.mark.parametrize(
    ("name", "workload"),
    [("ggml", "attention"), ("ggml-matmul", "attention"), ("ggml", "rope"), ("ggml", "rmsnorm")],
)
def test_ggml_is_wired_correctly(name, workload, check):
    plumbline.load_plugin(GGML)
    result = check(name, workload, dtype="fp32")
    assert result.ok, result


def test_the_matmul_form_overflows_in_fp16_and_is_called_wrong(check):
    axes = {"dtype": "fp16", "variant": "vanilla", "input": "extreme_high", "q_len": 40}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend, "fastest", lambda forms, cuda: "matmul_folded")
        assert check("torch", "attention", **axes).failures


def test_torch_is_loaded_before_the_gpus_module(build, tmp_path, command, monkeypatch):
    """A process has one cuBLASLt, and torch may not work with ours. The driver is a mock."""
    if not (build / "lib/plumbline/cuda.so").exists():
        pytest.skip("built without the CUDA Toolkit")
    (tmp_path / "driver.c").write_text("int cuInit(unsigned flags) { return 0; }")
    subprocess.run(["cc", "-shared", "driver.c", "-o", "libcuda.so.1"], cwd=tmp_path, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setenv("LD_DEBUG", "files")
    loaded = command("--suite", "rope", "--backend", "cuda").stderr
    assert 0 <= loaded.find("libtorch") < loaded.find("plumbline/cuda.so")
