"""LayerNorm through each way in: PyTorch's own kernel, Python functions and a C plugin."""

import subprocess
from pathlib import Path

import pytest
import torch

import plumbline

ROWS = {"tokens": 16, "hidden": 768}


def statuses(result):
    return {case["status"] for case in result.cases}


def test_pytorchs_own_kernel_passes_every_case():
    @plumbline.kernel("layernorm", rounding="fused")
    def built_in(x, eps, weight=None, bias=None):
        return torch.nn.functional.layer_norm(x, x.shape[-1:], weight, bias, eps)

    result = plumbline.check(built_in)
    assert statuses(result) == {"passed"} and len(result.cases) > 100


def written_out(x, weight, bias, eps, unbiased=False, centred=True):
    wide = x.float()
    mean = wide.mean(-1, keepdim=True) * centred
    variance = (wide - mean).square().sum(-1, keepdim=True) / max(x.shape[-1] - unbiased, 1)
    return ((wide - mean) * torch.rsqrt(variance + eps)).to(x.dtype) * weight + bias


def test_a_function_that_needs_its_bias_is_given_no_case_without_one():
    result = plumbline.check(plumbline.kernel("layernorm")(written_out), **ROWS)
    assert statuses(result) == {"passed", "unsupported"}
    assert any("no bias" in (case["reason"] or "") for case in result.cases)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [({"unbiased": True}, "norm_divisor"), ({"centred": False}, "norm_mean_kept")],
)
def test_a_wrong_function_is_told_its_cause(fault, cause):
    @plumbline.kernel("layernorm")
    def wrong(x, weight, bias, eps):
        return written_out(x, weight, bias, eps, **fault)

    (case,) = plumbline.sweep(wrong, "layernorm", dtype="fp32", variant="plain", **ROWS)
    assert (case["status"], case["causes"][0]) == ("wrong", cause)


def test_a_c_plugin_is_checked(tmp_path):
    library, source = tmp_path / "plain_c.so", Path(__file__).with_name("plugin.c")
    compile = ["cc", "-shared", "-fPIC", f"-I{plumbline.include_dir()}", source, "-lm"]
    subprocess.run([*compile, "-o", library], check=True)
    (name,) = plumbline.load_plugin(library)
    result = plumbline.check(name, "layernorm", dtype="fp32", **ROWS)
    assert statuses(result) == {"passed", "unsupported"}


def test_the_peer_is_timed_beside_the_tuned_kernel():
    records = plumbline.sweep(["cpu", "torch"], "layernorm", seconds=0.001, dtype="bf16", **ROWS)
    assert {record["status"] for record in records} == {"passed"}
    assert all(record["median_s"] > 0 for record in records)
