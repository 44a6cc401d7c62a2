"""plumbline.judge and assert_matches, on PyTorch references."""

import re

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from op_corpus import OPS, fused

import plumbline
from plumbline import InputError, assert_matches, judge

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def rms_norm(x, weight, eps=1e-5):
    h = x.float()
    return weight * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)


@pytest.mark.parametrize("name", OPS)
def test_honest_forms_pass_and_a_fault_is_caught(name):
    op = OPS[name]
    inputs = op.inputs(DTYPES[len(name) % 3], seed=1)
    for form in (op.reference, fused(op.reference), *op.rewrites):
        assert_matches(form(*inputs), op.reference, *inputs)
    faulty = op.reference(*inputs, **op.faults[0].keywords)
    assert judge(faulty, op.reference, *inputs).status == "wrong"


@pytest.mark.parametrize("name", ["layer_norm", "swiglu", "linear_gelu", "sdpa", "int8_quantise"])
def test_single_changes_are_named(name):
    op = OPS[name]
    inputs = op.inputs(torch.float32, seed=1)
    for fault in op.faults:
        (cause,) = judge(op.reference(*inputs, **fault.keywords), op.reference, *inputs).causes
        assert re.search(fault.true_cause, cause)


def test_a_failure_says_where_and_why():
    x, weight = torch.randn(16, 64) / 100, torch.randn(64)
    with pytest.raises(AssertionError) as failure:
        assert_matches(rms_norm(x, weight, 1e-6), rms_norm, x, weight)
    line = rms_norm.__code__.co_firstlineno + 2
    assert f"eps = 1e-06, not 1e-05 (test_judge.py:{line}, in rms_norm)" in str(failure.value)
    assert re.search(r"times its budget .* worst at \[\d+, \d+\]", str(failure.value))


def test_noise_has_no_cause():
    x, weight = torch.randn(16, 64), torch.randn(64)
    verdict = judge(rms_norm(x, weight) + torch.randn(16, 64) / 100, rms_norm, x, weight)
    assert (verdict.ok, verdict.causes) == (False, [])


@pytest.mark.parametrize("rows", [8, 4000])
def test_one_wrong_element_is_found_in_any_row(rows):
    x = torch.randn(rows, 100)
    y = x.softmax(-1)
    y[rows - 3, 17] *= 1.001
    assert f"worst at [{rows - 3}, 17]" in repr(judge(y, lambda x: x.softmax(-1), x))


def test_fused_rounding_is_tighter_and_says_what_to_declare():
    x, weight = torch.randn(64, 192).bfloat16(), torch.randn(192).bfloat16()
    assert judge(fused(rms_norm)(x, weight), rms_norm, x, weight, rounding="fused").ok
    gate = torch.randn(64, 192).bfloat16()

    def chain(a, b):
        return (a * b + a) * b - a

    assert "rounded more than declared: eager" in str(
        judge(chain(x, gate), chain, x, gate, rounding="fused")
    )


def test_tf32_must_be_declared():
    a, b = torch.randn(32, 64), torch.randn(64, 32)
    cut = torch.mm(*((x.view(torch.int32) & -(1 << 13)).view(torch.float32) for x in (a, b)))
    assert "rounded more than declared: tf32" in str(judge(cut, torch.mm, a, b))
    assert_matches(cut, torch.mm, a, b, rounding="eager+tf32")


def test_truncated_outputs_are_caught():
    x = torch.randn(64, 256).bfloat16()
    cut = (x.float().exp().view(torch.int32) & -(1 << 16)).view(torch.float32).bfloat16()
    assert "bias" in repr(judge(cut, torch.exp, x))


def test_a_flash_kernel_matches_a_reference_in_fp32():
    op = OPS["sdpa"]
    inputs = op.inputs(torch.bfloat16, seed=2)

    def upcast(q, k, v):
        scores = q.float() @ k.float().mT / 32**0.5 + torch.full((40, 40), -torch.inf).triu(1)
        return (scores.softmax(-1) @ v.float()).to(q.dtype)

    assert_matches(op.rewrites[0](*inputs), upcast, *inputs)


def test_data_movement_must_be_exact():
    x = torch.randn(8, 8)
    assert judge(x.T.flip(0), lambda x: x.T.flip(0), x).ok
    assert not judge(torch.nextafter(x, 2 * x), torch.clone, x).ok


def test_outputs_in_dicts_tuples_and_arrays():
    x = torch.randn(8, 32)

    def reference(x, *, shift):
        return {"sum": x.sum(-1) + shift, "rest": (x.exp(), None)}

    actual = {"rest": (x.exp().numpy(), None), "sum": x.sum(-1) + 1}
    assert "264 of 264 elements" in str(judge(actual, reference, x.numpy(), shift=1))
    assert "output['sum']" in repr(judge(actual, reference, x, shift=2))
    with pytest.raises(InputError, match="but the reference gives"):
        judge((x,), reference, x, shift=1)
    narrow = x.bfloat16().exp().float().numpy().astype(ml_dtypes.bfloat16)
    assert judge(narrow, torch.exp, x.bfloat16()).ok
    assert judge(float(x.sum()), torch.sum, x).ok
    assert "float32[32, 8], but the reference's is float32[8, 32]" in str(judge(x.T, torch.exp, x))


def test_near_ties_may_go_either_way_and_no_other():
    x = torch.tensor([[1.0, 3.0, 3.0000002, 2.0, 0.0]])

    def best(x):
        return (x * 1.1).topk(2).indices

    assert judge(torch.tensor([[1, 2]]), best, x).ok
    assert judge(torch.tensor([[2, 1]], dtype=torch.int32), best, x).ok
    for wrong in ([2, 3], [2, 2], [2, 7], [2, -4]):
        assert not judge(torch.tensor([wrong]), best, x).ok


def test_an_in_place_reference_leaves_the_inputs_alone():
    x, residual = torch.randn(8, 32), torch.randn(8, 32)
    before = residual.clone()

    def accumulate(x, residual):
        residual[:, :16].add_(x[:, :16], alpha=2)

    after = residual.clone()
    accumulate(x, after)
    assert judge(after, accumulate, x, residual).ok
    assert not judge(before + 2 * x, accumulate, x, residual).ok
    assert torch.equal(residual, before)
    assert "give the reference a copy" in str(judge(after, accumulate, x, after))


def test_a_module_keeps_its_state_and_gradients():
    module = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8))
    x = torch.randn(32, 8)
    y = module(x)
    before = {name: value.clone() for name, value in module.state_dict().items()}
    assert_matches(y, module, x)

    def gradient(x):
        module(x).pow(3).sum().backward()
        return module[0].weight.grad

    (own,) = torch.autograd.grad(y.pow(3).sum(), module[0].weight)
    assert_matches(own, gradient, x)
    assert module[0].weight.grad is None
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


def test_gradients_find_a_wrong_backward_pass():
    class Silu(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, whole):
            ctx.x, ctx.whole = x, whole
            return F.silu(x)

        @staticmethod
        def backward(ctx, dy):
            s = ctx.x.sigmoid()
            return dy * s * (1 + ctx.x * (1 - s) * ctx.whole), None

    x = torch.randn(16, 32, requires_grad=True)
    assert_matches(Silu.apply(x, 1.0), F.silu, x, gradients=True)
    assert "the gradient of inputs[0]" in repr(judge(Silu.apply(x, 0.0), F.silu, x, gradients=True))
    assert x.grad is None


def test_an_op_with_no_error_model_is_named():
    a = torch.randn(6, 6) + 4 * torch.eye(6)
    exact = torch.linalg.inv(a.double()).float()
    with pytest.warns(UserWarning, match="no error model for aten.linalg_inv_ex"):
        assert_matches(exact, torch.linalg.inv, a)
    verdict = judge(exact * 1.01, torch.linalg.inv, a)
    assert verdict.status == "not judged" and "aten.linalg_inv_ex" in str(verdict)


def test_what_cannot_be_judged_does_not_pass():
    x = torch.randn(8, 32)
    assert "eval()" in str(judge(x, torch.nn.Dropout(0.5), x))
    assert judge(x * torch.nan, lambda x: x * torch.nan, x).status == "not judged"
    lost = judge(torch.zeros(8, 32).bfloat16(), lambda x: (x + 3000.5) - 3000.5, x.bfloat16())
    assert "zeros would pass too" in str(lost) and not lost.ok
    with pytest.raises(InputError, match="function or a module"):
        judge(x, x)
    with pytest.raises(InputError, match="eagre"):
        judge(x, torch.exp, x, rounding="eagre")


def test_infinities_and_nans_must_agree():
    x = torch.tensor([[-1.0, 0.0, 1.0, 2.0, 20.0]]).half()
    for function in (torch.log, torch.exp):
        assert judge(function(x), function, x).ok
        assert not judge(function(x).nan_to_num(1, 1, 1), function, x).ok
    assert "differ in being finite" in str(judge(x.exp().fill_(torch.nan), torch.exp, x))


def test_fp64_results_get_an_fp64_budget():
    a, b = torch.randn(16, 200).double(), torch.randn(200, 16).double()
    assert_matches(a.flip(1) @ b.flip(0), torch.mm, a, b)
    assert not judge((a.float() @ b.float()).double(), torch.mm, a, b).ok


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: torch.nn.LSTM(8, 8), (6, 2, 8)),
        (lambda: torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), (2, 6, 16)),
        (lambda: torch.nn.ConvTranspose2d(4, 6, 3, 2), (1, 4, 5, 5)),
        (lambda: torch.nn.InstanceNorm1d(4), (2, 4, 30)),
    ],
)
def test_torchs_own_modules(make, shape, dtype):
    module, x = make().to(dtype).eval(), torch.randn(shape).to(dtype)
    with torch.inference_mode():
        assert judge(module(x), module, x).notes == []
        assert_matches(module(x), module, x)


def test_a_built_in_op_by_name():
    x, weight = torch.randn(2, 3, 5, 64).bfloat16() / 100, torch.randn(64).bfloat16()
    assert_matches(rms_norm(x, weight), "rmsnorm", x=x, weight=weight, eps=1e-5)
    verdict = judge(rms_norm(x, weight, 1e-6), "rmsnorm", x=x, weight=weight, eps=1e-5)
    assert (verdict.ok, verdict.causes) == (False, ["norm_eps"])

    q, k, v = (each.transpose(1, 2) for each in OPS["sdpa"].inputs(torch.float32, seed=1))
    out = F.scaled_dot_product_attention(*(each.transpose(1, 2) for each in (q, k, v)))
    assert judge(out.transpose(1, 2), "attention", q=q, k=k, v=v).ok
    assert not judge(out.transpose(1, 2), "attention", q=q, k=k, v=v, causal=True).ok

    logits = torch.randn(9, 16)
    assert judge(logits.topk(2).indices, "top_k", logits=logits, k=2).ok


@pytest.mark.parametrize(
    ("op", "operands", "message"),
    [
        ("rms_norm", {}, "the nearest is 'rmsnorm'"),
        ("rmsnorm", {"x": torch.ones(4, 8), "wieght": torch.ones(8)}, "the nearest is 'weight'"),
        ("rmsnorm", {"x": torch.ones(4, 8), "weight": torch.ones(7)}, "weight"),
        ("rmsnorm", {"x": torch.ones(4, 8)}, "weight"),
        ("rmsnorm", {"x": torch.ones(4, 8), "weight": torch.ones(8), "eps": "a"}, "a number"),
        ("rmsnorm", {"x": np.ones((4, 8)), "weight": torch.ones(8)}, "float64"),
        ("embedding", {"ids": torch.tensor([0, 1, 2, 9]), "table": torch.ones(5, 8)}, "0 and 4"),
    ],
)
def test_a_built_in_ops_bad_operands(op, operands, message):
    with pytest.raises(plumbline.InputError, match=message):
        judge(torch.ones(4, 8), op, **operands)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x * 2).unsqueeze_(0).transpose_(1, 2) + 1,
        lambda x: (8 * x).log_softmax(-1),
        lambda x: torch.div(40 * x, x.abs() + 1, rounding_mode="trunc"),
        lambda x: torch.fft.hfft2(x.float()),
        lambda x: x.float().quantile(0.3, dim=1),
        lambda x: F.conv_transpose2d(x.view(1, 4, 16, 16), x[:3].flatten()[:72].view(4, 2, 3, 3)),
        lambda x: x[0, 0].logcumsumexp(0),
    ],
)
def test_torchs_own_results_of_awkward_ops_pass(function):
    x = torch.randn(32, 32).bfloat16()
    assert_matches(function(x), function, x)


def test_a_sum_may_start_from_a_large_bias():
    x, weight, bias = torch.randn(16, 512) / 100, torch.randn(32, 512) / 20, 5 * torch.randn(32)
    total = bias.repeat(16, 1)
    for i in range(512):
        total += x[:, i, None] * weight[:, i]
    assert_matches(total, F.linear, x, weight, bias)
    assert_matches(total[..., None], F.conv1d, x[..., None], weight[..., None], bias)
