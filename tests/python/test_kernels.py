import re

import pytest
import torch

import plumbline
from plumbline import _arguments, _kernels

ROWS = {"tokens": 16, "hidden": 4096, "dtype": "bf16", "variant": "plain"}
HEADS = {"heads": 6, "kv_heads": 2, "head_dim": 16}


def norm(x, weight, eps):
    return torch.nn.functional.rms_norm(x, weight.shape, weight, eps)


def outcome(function):
    kernel = plumbline.kernel("rmsnorm")(function)
    (record,) = plumbline.sweep(kernel, "rmsnorm", seconds=0.001, **ROWS)
    return record


def test_an_honest_kernel_is_timed_beside_a_named_back_end():
    mine = plumbline.kernel("rmsnorm", name="mine")(norm)
    records = plumbline.sweep(["cpu", mine], "rmsnorm", seconds=0.001, **ROWS)
    assert [(r["backend"], r["status"]) for r in records] == [("cpu", "passed"), ("mine", "passed")]
    assert records[1]["kernel"] == "norm" and records[1]["median_s"] > 0
    assert mine(torch.full((1, 2), 3.0), torch.ones(2), 0).tolist() == [[1, 1]]


def zeros(x, weight, eps):
    return torch.zeros_like(x)


def changes_input(x, weight, eps):
    return x.copy_(norm(x, weight, eps))


def overruns(x, weight, eps, out):
    out.copy_(norm(x, weight, eps))
    end = out.data_ptr() + out.numel() * out.element_size()
    __import__("ctypes").memset(end, 0, 2)


def replays(x, weight, eps, cache={}):  # noqa: B006
    return cache.setdefault(x.data_ptr(), norm(x, weight, eps))


def raises(x, weight, eps):
    return x @ weight[:3]


def widens(x, weight, eps):
    return norm(x, weight, eps).float()


@pytest.mark.parametrize(
    ("function", "status", "reason"),
    [
        (zeros, "wrong", "out"),
        (changes_input, "wrong", "changed"),
        (overruns, "wrong", "outside"),
        (replays, "wrong", "fresh inputs"),
        (raises, "errored", r"RuntimeError: .* \(at .*test_kernels.py:\d+\)"),
        (widens, "errored", r"returned float32\[16, 4096\], not bfloat16\[16, 4096\]"),
    ],
)
def test_a_bad_kernel_gets_no_time(function, status, reason):
    record = outcome(function)
    assert record["status"] == status and re.search(reason, record["reason"]), record["reason"]
    assert not record.get("median_s")


def test_a_wrong_peer_keeps_its_time():
    peer = plumbline.kernel("rmsnorm", peer=True)(zeros)
    (record,) = plumbline.sweep(peer, "rmsnorm", seconds=0.001, **ROWS)
    assert record["status"] == "wrong" and record["median_s"] > 0


def test_check_explains_a_failure(capsys):
    @plumbline.kernel("rope")
    def interleaves(x, positions, inv_freq):
        turns = torch.polar(torch.ones(()), positions[..., None, None] * inv_freq)
        pairs = torch.view_as_complex(x.float().contiguous().unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * turns).flatten(-2).to(x.dtype)

    result = plumbline.check(interleaves, dtype="bf16", variant="plain", tokens=8, **HEADS)
    assert not result.ok and not result
    assert "wrong: rope dtype=bf16" in capsys.readouterr().err and "wrong; q_out" in repr(result)
    assert result.failures[0]["causes"][0] == "rope_interleaved"


def test_check_fails_if_nothing_ran_and_takes_ops_without_a_suite():
    assert plumbline.check(plumbline.kernel("add")(lambda a, b: a + b), tokens=4, hidden=64).ok
    scale = plumbline.kernel("scale")(lambda x, factor: x * factor)
    assert plumbline.check(scale, tokens=4, hidden=64).ok
    result = plumbline.check(plumbline.kernel("rmsnorm", dtypes="fp16")(norm), **ROWS)
    assert not result.ok and "it takes only fp16" in repr(result)


def test_a_function_gets_what_it_names():
    calls = []

    @plumbline.kernel("attention")
    def attention(q, k, v, causal, window, softcap=-1.0):
        calls.append((tuple(q.shape), tuple(k.shape), causal, window is None, softcap))
        return q

    def run(variant):
        axes = {"dtype": "fp32", "batch": 2, "q_len": 3, "kv_len": 40, "variant": variant}
        return plumbline.sweep(attention, "flash_sdpa", **axes, **HEADS)[0]

    assert run("plain")["status"] == run("window")["status"] == "wrong"
    shapes = ((2, 3, 6, 16), (2, 40, 2, 16))
    assert (calls[0], calls[-1]) == ((*shapes, True, True, -1), (*shapes, True, False, -1))
    assert run("ragged+sinks")["reason"] == "it takes no sinks, kv_lens"


@pytest.mark.parametrize(
    ("arguments", "function", "message"),
    [
        ({"op": "rms_norm"}, norm, "the nearest is 'rmsnorm'"),
        ({"op": "rmsnorm"}, lambda x, weights, eps: x, "the nearest is 'weight'"),
        ({"op": "rmsnorm"}, lambda x, weight: x, "must take eps"),
        ({"op": "rmsnorm", "rounding": ["fused", "tf23"]}, norm, "the nearest is 'tf32'"),
        ({"op": "rmsnorm", "device": "gpu"}, norm, "unknown device"),
        ({"op": norm}, norm, "name the op"),
    ],
)
def test_a_bad_declaration_is_named(arguments, function, message):
    with pytest.raises(plumbline.InputError, match=message):
        plumbline.kernel(**arguments)(function)


def test_bad_sweeps_and_plugin_files_are_named(tmp_path):
    with pytest.raises(plumbline.InputError, match="the nearest is 'tokens'"):
        plumbline.sweep("cpu", "rmsnorm", token=1)
    with pytest.raises(plumbline.InputError, match="not decorated"):
        plumbline.check(norm)
    for text, message in [("x = 1", "no function decorated"), ("\n1 / 0", r"Zero.*bad.py:2")]:
        (tmp_path / "bad.py").write_text(text)
        with pytest.raises(plumbline.InputError, match=message):
            plumbline.load_plugin(tmp_path / "bad.py")


def test_ctrl_c_in_a_kernel_stops_the_run():
    def interrupted(x, weight, eps):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        outcome(interrupted)


def test_an_op_with_no_module_of_its_own_takes_the_fields_of_its_struct(monkeypatch):
    monkeypatch.setattr(_arguments, "modules", lambda folder, file: {})
    monkeypatch.setattr(_kernels, "arguments_by_op", _arguments.arguments_by_op.__wrapped__)
    whole = plumbline.kernel("linear")(
        lambda x, weight, bias=None: torch.nn.functional.linear(x, weight, bias)
    )
    assert plumbline.check(whole, dtype="fp32").ok
    partial = plumbline.check(plumbline.kernel("linear")(lambda x: x), dtype="fp32")
    assert not partial.ok and all("weight" in case["reason"] for case in partial.cases)
