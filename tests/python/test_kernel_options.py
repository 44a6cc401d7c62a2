"""The keywords of @plumbline.kernel that fit a kernel as it is written."""

import itertools

import pytest
import torch
import torch.nn.functional as F

import plumbline

SMALL = {"dtype": "fp32", "tokens": 8, "hidden": 64, "variant": "plain"}
HEADS = {"dtype": "fp32", "heads": 4, "kv_heads": 2, "head_dim": 16}


def normalised(x, weight, eps):
    return F.rms_norm(x, weight.shape, weight, eps)


def test_not_implemented_declines_a_case():
    @plumbline.kernel("rmsnorm")
    def wide_rows(x, weight, eps):
        if x.shape[-1] % 64:
            raise NotImplementedError("rows must be whole tiles")
        return normalised(x, weight, eps)

    result = plumbline.check(wide_rows, dtype="fp32", variant="plain", hidden=[64, 72])
    declined = [case for case in result.cases if case["params"]["hidden"] == 72]
    assert result.ok and declined
    assert all(c["status"] == "unsupported" and "whole tiles" in c["reason"] for c in declined)


def test_prepare_sees_the_weights_but_no_activation():
    def pack(x, weight):
        assert x.is_meta
        return 2 * weight

    @plumbline.kernel("rmsnorm", prepare=pack)
    def packed(x, weight, eps, prepared):
        return normalised(x, prepared / 2, eps)

    (case,) = plumbline.sweep(packed, "rmsnorm", seconds=0.02, **SMALL)
    assert case["status"] == "passed"


def test_an_input_may_be_overwritten_only_if_declared():
    def overwriting(x, weight, eps):
        return x.copy_(normalised(x, weight, eps))

    assert plumbline.check(plumbline.kernel("rmsnorm", in_place="x")(overwriting), **SMALL).ok
    assert "changed its input" in str(
        plumbline.check(plumbline.kernel("rmsnorm")(overwriting), **SMALL)
    )


def test_a_fused_add_in_place():
    @plumbline.kernel("rmsnorm", in_place={"x": "out", "residual": "sum"})
    def fused_add(x, residual, weight, eps):
        residual += x
        x.copy_(normalised(residual, weight, eps))

    (case,) = plumbline.sweep(fused_add, "rmsnorm", seconds=0.02, **SMALL | {"variant": "fused"})
    assert case["status"] == "passed"


def attend(q, k, v, scale, causal):
    """On [..., H, T, D]."""
    visible = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool)
    visible = visible.tril(k.shape[-2] - q.shape[-2]) if causal else visible
    k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    return (q @ k.mT * scale).masked_fill(~visible, -torch.inf).softmax(-1).nan_to_num() @ v


def test_heads_before_tokens():
    @plumbline.kernel("attention", layout="bhtd")
    def heads_first(q, k, v, scale, causal):
        assert q.is_contiguous() and q.shape[1] == 4
        return attend(q, k, v, scale, causal)

    assert plumbline.check(heads_first, "gqa_prefill", q_len=9, kv_len=20, **HEADS).ok


def test_packed_sequences():
    @plumbline.kernel("attention", layout="packed")
    def varlen(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_k, scale, causal):
        assert max_seqlen_k == cu_seqlens_k.diff().max()
        ranges = (itertools.pairwise(ends.tolist()) for ends in (cu_seqlens_q, cu_seqlens_k))
        outs = [
            attend(*(x.transpose(0, 1) for x in (q[a:b], k[c:d], v[c:d])), scale, causal)
            for (a, b), (c, d) in zip(*ranges, strict=True)
        ]
        return torch.cat(outs, 1).transpose(0, 1)

    result = plumbline.check(varlen, "gqa_prefill", q_len=9, kv_len=20, **HEADS)
    passed = {case["params"]["variant"] for case in result.cases if case["status"] == "passed"}
    assert result.ok and any("ragged" in variant for variant in passed)


def test_the_best_right_setting_is_reported():
    @plumbline.kernel("rmsnorm", name="mine", parameters={"repeats": [50, 2, 0]})
    def tuned(x, weight, eps, repeats):
        return [x, *(normalised(x, weight, eps) for _ in range(repeats))][-1]

    cases = plumbline.sweep(tuned, "rmsnorm", seconds=0.02, **SMALL)
    assert [case["backend"] for case in cases] == [f"mine[repeats={n}]" for n in (50, 2, 0)]
    assert cases[2]["status"] == "wrong" and "best" not in cases[2]
    (best,) = (case for case in cases if case.get("best"))
    assert best["median_s"] == min(case["median_s"] for case in cases[:2])


def test_threads_hold_for_one_run():
    seen, before = set(), torch.get_num_threads()

    @plumbline.kernel("rmsnorm")
    def counting(x, weight, eps):
        seen.add(torch.get_num_threads())
        return normalised(x, weight, eps)

    assert plumbline.check(counting, threads=3, **SMALL).ok
    assert seen == {3} and torch.get_num_threads() == before
    with pytest.raises(plumbline.InputError, match="threads"):
        plumbline.check(counting, threads=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layout": "packed"}, "unknown layout of rmsnorm"),
        ({"in_place": "y"}, "unknown input of rmsnorm"),
        ({"parameters": {"tile": [1]}}, "must take tile"),
        ({"parameters": {"eps": [1]}}, "argument of rmsnorm already"),
        ({"parameters": {"tile": 4}}, "list of values"),
        ({"prepare": lambda weight: weight}, "must take prepared"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(plumbline.InputError, match=message):
        plumbline.kernel("rmsnorm", **options)(normalised)
