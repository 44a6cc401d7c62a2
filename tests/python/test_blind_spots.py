"""Wrong kernels whose faults only certain cases or guards can show, and honest ones that round."""

import math

import pytest
import torch
from plain_kernels import check, logits, weighed
from torch.nn import functional

import plumbline

HALF = ("bf16", "fp16")
SMALL = {"heads": 2, "kv_heads": 1, "head_dim": 32}
ROWS = {"dtype": "bf16", "variant": "plain", "hidden": 1024}


def norm(x, weight, eps):
    return functional.rms_norm(x.float(), weight.shape, weight.float(), eps).to(x.dtype)


def test_rope_meets_a_batch():
    def first_angles(x, positions, inv_freq):
        turns = torch.polar(torch.ones(()), positions[:1, :, None, None] * inv_freq)
        turned = torch.complex(*x.float().chunk(2, -1)) * turns
        return torch.cat((turned.real, turned.imag), -1).to(x.dtype)

    failures = check("rope", first_angles, dtype="bf16", variant="plain").failures
    assert failures and all(failure["params"]["batch"] > 1 for failure in failures)


def test_a_window_meets_sinks():
    def sink_per_idle_split(q, k, v, scale, causal, window, sinks):
        scores = logits(q.float(), k, scale, causal, window)
        if sinks is None:
            return weighed(scores.softmax(-1), v)
        splits = 1 + scores[..., :64].isinf().all(-1, keepdim=True)
        sink = sinks[:, None, None] + splits.log()
        return weighed(torch.cat((scores, sink), -1).softmax(-1)[..., :-1], v)

    failures = check("attention", sink_per_idle_split, "gqa_decode", dtype="bf16").failures
    assert {failure["params"]["variant"] for failure in failures} == {"window+sinks"}


@pytest.mark.parametrize("bits", [15, 16])
def test_keys_pass_sixteen_bits(bits):
    def wraps(q, k, v, scale, causal):
        slots = torch.arange(k.shape[1]) % (1 << bits)
        return weighed(logits(q.float(), k[:, slots], scale, causal).softmax(-1), v[:, slots])

    failures = check("attention", wraps, "gqa_decode", dtype="bf16", variant="plain").failures
    assert failures and all(failure["params"]["kv_len"] > 1 << bits for failure in failures)


@pytest.mark.parametrize("dtype", ["fp32", *HALF])
@pytest.mark.parametrize("probe", ["extreme_high", "extreme_low"])
def test_the_extreme_probes_bite(dtype, probe):
    def zeros(q, k, v, scale, causal):
        return torch.zeros_like(q)

    def clamps(q, k, v, scale, causal):
        scores = logits(q.float(), k, scale, causal)
        weights = scores.clamp(-80, 80).exp() * scores.isfinite()
        return weighed(weights / weights.sum(-1, keepdim=True), v)

    axes = {"dtype": dtype, "input": probe, "variant": "plain", "kv_len": 40}
    for kernel in (zeros, clamps):
        cases = check("attention", kernel, "gqa_decode", **axes).cases
        taken = [case for case in cases if "value_dim" not in case["params"]]
        assert {case["status"] for case in taken} == {"wrong"}


def test_a_budget_above_the_signal_is_no_pass():
    def zeros(q, k, v, scale, causal):
        return torch.zeros_like(q)

    kernel = plumbline.kernel("attention")(zeros)
    axes = {"dtype": "bf16", "input": "extreme_high", "variant": "plain", "batch": 1, "kv_len": 1}
    for record in plumbline.sweep(kernel, "gqa_decode", seconds=0.001, **axes, **SMALL):
        assert record["status"] != "passed"


def test_a_kernel_without_a_bias_gets_long_rows():
    def short(x, weight):
        return (x[:, :1024].float() @ weight[:, :1024].float().T).to(x.dtype)

    failures = check("linear", short, dtype="bf16").failures
    assert failures and all(failure["params"]["hidden"] > 1024 for failure in failures)


def test_a_kernel_that_throws_on_a_smaller_case_stays_wrong():
    def only_wide(x, weight, eps):
        assert x.shape[-1] == 1024
        return x

    assert {case["status"] for case in check("rmsnorm", only_wide, **ROWS).cases} == {"wrong"}


def test_every_row_of_a_large_output_is_screened():
    def one_bad_row(x, weight, eps):
        out = norm(x, weight, eps)
        out[700, 5] += 0.25
        return out

    kernels = [plumbline.kernel("rmsnorm")(function) for function in (norm, one_bad_row)]
    right, wrong = plumbline.sweep(kernels, "rmsnorm", seconds=0.001, tokens=2048, **ROWS)
    assert (right["status"], right["rounding"]) == ("passed", "eager")
    assert right["judged_rows"] < right["screened_rows"] == right["rows"] == 2048
    assert wrong["status"] == "wrong" and "token 700" in wrong["reason"]


def test_timed_calls_get_fresh_values():
    results = {}

    def remembers(x, weight, eps):
        key = tuple(x[0, :8].tolist())
        if key not in results:
            results[key] = norm(x, weight, eps)
        calls.append(key)
        return results[key]

    calls = []
    kernel = plumbline.kernel("rmsnorm")(remembers)
    (record,) = plumbline.sweep(kernel, "rmsnorm", seconds=0.01, tokens=512, **ROWS)
    assert len(calls) > 8 and len(results) == len(calls), record


def test_a_lazy_tensor_does_its_work_in_the_timed_call():
    events = []

    class Lazy(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            if function is torch.Tensor.copy_:
                events.append("worked")
                return args[0].copy_(args[1].work())
            return super().__torch_function__(function, types, args, kwargs)

    def puts_off(x, weight, eps):
        events.append("called")
        lazy = torch.empty_like(x).as_subclass(Lazy)
        lazy.work = lambda: norm(x, weight, eps)
        return lazy

    kernel = plumbline.kernel("rmsnorm")(puts_off)
    (record,) = plumbline.sweep(kernel, "rmsnorm", seconds=0.001, tokens=512, **ROWS)
    assert record["status"] == "passed"
    assert events == ["called", "worked"] * (len(events) // 2)


def test_poisoned_slots_are_explained_and_can_be_declined():
    def reads_all(q, k, v, scale, causal, kv_lens):
        unused = torch.arange(k.shape[1]) >= kv_lens.view(-1, 1, 1, 1)
        scores = logits(q.float(), k, scale, False).masked_fill(unused, -math.inf)
        return weighed(scores.softmax(-1), v)

    axes = {"dtype": "bf16", "variant": "in_cache", "batch": 2, "kv_len": 40, **SMALL}
    (failure,) = check("attention", reads_all, "gqa_decode", **axes).failures
    assert "poisoned with NaN on purpose" in failure["reason"]
    declared = {"accepts": "only_finite_slots"}
    assert check("attention", reads_all, "gqa_decode", declared=declared, **axes).ok


def test_a_residual_past_fp16_is_checked_where_it_is_accepted():
    def wide(x, weight, eps, residual):
        total = x.float() + residual
        return norm(total, weight, eps).to(weight.dtype), total

    def narrow(x, weight, eps, residual):
        total = (x + residual).to(weight.dtype)
        return norm(total, weight, eps), total.float()

    axes = {"dtype": "fp16", "variant": "fused+wide_residual", "input": "overflow", "tokens": 4}
    declared = {"accepts": "wide_residual"}
    assert check("rmsnorm", wide, declared=declared, **axes).ok
    assert check("rmsnorm", narrow, declared=declared, **axes).failures
    assert {case["status"] for case in check("rmsnorm", wide, **axes).cases} == {"unsupported"}


def test_eager_covers_subtracting_the_maximum_in_16_bits():
    def subtracts(q, k, v, scale, causal):
        scores = logits(q, k, scale, causal)
        return weighed((scores - scores.amax(-1, keepdim=True)).softmax(-1), v)

    assert check("attention", subtracts, "gqa_decode", dtype="bf16", variant="plain").ok


@pytest.mark.parametrize("dtype", HALF)
@pytest.mark.parametrize(
    ("variant", "activate"),
    [
        ("plain", lambda g: g * g.sigmoid()),
        ("plain", lambda g: g * (0.5 + 0.5 * (g / 2).tanh())),
        ("gelu_tanh", lambda g: g / 2 * (1 + (0.7978845608 * (g + 0.044715 * g**3)).tanh())),
        ("gelu_erf", lambda g: g / 2 * (1 + (g / math.sqrt(2)).erf())),
    ],
)
def test_eager_covers_an_activation_written_step_by_step(dtype, variant, activate):
    def stepwise(gate, up, activation):
        return activate(gate) * up

    axes = {"dtype": dtype, "variant": variant}
    assert check("gated_activation", stepwise, **axes).ok
    assert not check("gated_activation", stepwise, declared={"rounding": "fused"}, **axes).ok


def test_a_rounded_reciprocal_rms_can_be_declared():
    def rounds(x, weight, eps):
        reciprocal = (x.float().square().mean(-1, keepdim=True) + eps).rsqrt().to(x.dtype)
        return x * reciprocal * weight

    assert not check("rmsnorm", rounds, **ROWS).ok
    assert check("rmsnorm", rounds, declared={"rounding": "eager+reciprocal_rms"}, **ROWS).ok
