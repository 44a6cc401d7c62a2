"""Each general shape of error, in a kernel that no table of known bugs has."""

import math
from collections.abc import Callable
from typing import Any

import pytest
import torch
from torch import Tensor

import plumbline

DTYPES = ["fp32", "bf16"]
PLAIN = {"variant": "plain", "input": "random"}
ROWS = PLAIN | {"tokens": 9, "hidden": 96}
HEADS = PLAIN | {"batch": 2, "heads": 6, "kv_heads": 2, "head_dim": 32, "q_len": 5, "kv_len": 90}
Change = Callable[[Tensor], Tensor]


def failures(op: str, function: Callable[..., Tensor], **axes: Any) -> list[dict[str, Any]]:
    result = plumbline.check(plumbline.kernel(op)(function), **axes)
    assert result.failures, result
    return result.failures


def assert_named(found: list[dict[str, Any]], cause: str, says: str = "") -> None:
    for failure in found:
        assert failure["causes"] == [cause] and says in failure["reason"], failure["reason"]


def assert_no_claim(found: list[dict[str, Any]]) -> None:
    for failure in found:
        assert not failure["causes"], failure["reason"]
        assert "rounded more" not in failure["reason"], failure["reason"]


def attend(
    q: Tensor, k: Tensor, v: Tensor, kv_heads: Tensor | None = None, bias: Tensor | float = 0
) -> Tensor:
    """Causal, in fp32. `bias` broadcasts to the scores [B, H, T, S]."""
    tokens, heads, keys = q.shape[1], q.shape[2], k.shape[1]
    if kv_heads is None:
        kv_heads = torch.arange(heads) // (heads // k.shape[2])
    scores = torch.einsum("bthd,bshd->bhts", q.float(), k[:, :, kv_heads].float())
    future = torch.arange(keys) > torch.arange(keys - tokens, keys)[:, None]
    scores = (scores / math.sqrt(q.shape[3]) + bias).masked_fill(future, -math.inf)
    return torch.einsum("bhts,bshd->bthd", scores.softmax(-1), v[:, :, kv_heads].float())


def norm(x: Tensor, weight: Tensor, eps: float, mean: Change = lambda s: s.mean(-1)) -> Tensor:
    h = x.float()
    return h * (mean(h * h)[..., None] + eps).rsqrt() * weight


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_factor_on_the_tensor(dtype: str) -> None:
    def amplitude_twice(x: Tensor, positions: Tensor, inv_freq: Tensor, amplitude: float) -> Tensor:
        turns = torch.polar(torch.ones(()), positions[..., None, None] * inv_freq)
        turned = torch.complex(*x.float().chunk(2, -1)) * turns * amplitude**2
        return torch.cat((turned.real, turned.imag), -1).to(x.dtype)

    found = failures("rope", amplitude_twice, dtype=dtype, variant="yarn", tokens=9, head_dim=32)
    assert_named(found, "output_factor", "the right output times 1.2")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("cause", "says", "where"),
    [
        ("head_factor", "head 4 times 0.5", (slice(None), slice(None), 4)),
        ("row_factor", "token 3 times 0.5", (0, 3)),
        ("channel_factor", "channels 30-31 times 0.5", (..., slice(30, 32))),
    ],
)
def test_a_factor_on_a_part(dtype: str, cause: str, says: str, where: tuple[Any, ...]) -> None:
    def halves(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
        out = attend(q, k, v)
        if q.shape[1] > 3 and q.shape[2] > 4:
            out[where] /= 2
        return out.to(q.dtype)

    assert_named(failures("attention", halves, dtype=dtype, **HEADS), cause, says)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_kv_head_of_each_query_head(dtype: str) -> None:
    def group_padded(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
        group = q.shape[2] // k.shape[2]
        width = 1 << (group - 1).bit_length()
        return attend(q, k, v, torch.arange(q.shape[2]) // width * width // group).to(q.dtype)

    found = failures("attention", group_padded, dtype=dtype, **HEADS)
    assert_named(found, "gqa_head_map", "KV heads 0 0 0 0 1 1")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("cause", "says", "weight"),
    [
        ("key_range", "first 64 slots", lambda b, slot: slot < 64),
        ("key_range", "sees slots 7-", lambda b, slot: slot >= 7 * b),
        ("key_range", "slots 32-47 left out", lambda b, slot: slot // 16 != 2),
        ("term_factor", "slots 32-47 counted twice", lambda b, slot: 1 + (slot // 16 == 2)),
    ],
)
def test_the_keys_of_each_sequence(
    dtype: str, cause: str, says: str, weight: Callable[[Tensor, Tensor], Tensor]
) -> None:
    def misses(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
        sequence = torch.arange(len(q)).view(-1, 1, 1, 1)
        bias = weight(sequence, torch.arange(k.shape[1])).float().log()
        return attend(q, k, v, bias=bias).nan_to_num().to(q.dtype)

    assert_named(failures("attention", misses, dtype=dtype, **HEADS), cause, says)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("cause", "says", "mean"),
    [
        ("norm_divisor", "N - 1", lambda s: s.sum(-1) / max(s.shape[-1] - 1, 1)),
        ("sum_cut_short", "last 32 of its 96", lambda s: s[..., :64].sum(-1) / s.shape[-1]),
    ],
)
def test_a_norms_sum(dtype: str, cause: str, says: str, mean: Change) -> None:
    def wrong(x: Tensor, weight: Tensor, eps: float) -> Tensor:
        return norm(x, weight, eps, mean).to(x.dtype)

    assert_named(failures("rmsnorm", wrong, dtype=dtype, **ROWS), cause, says)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_product_cut_short_and_a_bias_doubled(dtype: str) -> None:
    def short(x: Tensor, weight: Tensor) -> Tensor:
        return (x[:, :80].float() @ weight[:, :80].float().T).to(x.dtype)

    def twice(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return (x.float() @ weight.float().T + (0 if bias is None else 2 * bias)).to(x.dtype)

    axes = ROWS | {"dtype": dtype, "features": 40}
    assert_named(failures("linear", short, **axes), "sum_cut_short", "last 16 of its 96")
    found = failures("linear", twice, **axes | {"variant": "bias"})
    assert_named(found, "term_factor", "the bias counted twice")


@pytest.mark.parametrize("dtype", DTYPES)
def test_two_steps_swapped(dtype: str) -> None:
    def weight_first(x: Tensor, weight: Tensor, eps: float) -> Tensor:
        return norm(x * weight, torch.ones(()), eps).to(x.dtype)

    def product_first(gate: Tensor, up: Tensor) -> Tensor:
        return torch.nn.functional.silu(gate.float() * up).to(gate.dtype)

    assert_named(failures("rmsnorm", weight_first, dtype=dtype, **ROWS), "ops_swapped")
    assert_named(failures("gated_activation", product_first, dtype=dtype, **ROWS), "ops_swapped")


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_decoding_table_with_a_wrong_entry(dtype: str) -> None:
    table = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 4, 0, -0.5, -1, -1.5, -2, -3, -4, -6])

    def decoded(blocks: Tensor, scales: Tensor) -> Tensor:
        codes = torch.stack((blocks & 15, blocks >> 4), -1).flatten(-2)
        return (table[codes.long()] * (scales[..., None] - 127.0).exp2()).flatten(-2)

    def misreads(
        x: Tensor,
        choices: Tensor,
        weights: Tensor,
        gate_up: Tensor,
        down: Tensor,
        gate_up_scales: Tensor,
        down_scales: Tensor,
    ) -> Tensor:
        first = decoded(gate_up, gate_up_scales)[choices]
        second = decoded(down, down_scales)[choices]
        gate, up = torch.einsum("nf,nkif->nki", x.float(), first).chunk(2, -1)
        y = torch.einsum("nki,nkfi->nkf", torch.nn.functional.silu(gate) * up, second)
        return (y * weights[..., None]).sum(1).to(x.dtype)

    sizes = {"tokens": 9, "hidden": 64, "expert_intermediate": 32, "experts": 4, "top_k": 2}
    found = failures("experts", misreads, dtype=dtype, variant="mxfp4", input="random", **sizes)
    assert_named(found, "decoding_table", "code 7 as 4, not 6")


def test_one_element_is_no_evidence_for_a_fitted_cause() -> None:
    def doubled(x: Tensor, weight: Tensor, eps: float) -> Tensor:
        return x * 2

    assert_no_claim(failures("rmsnorm", doubled, tokens=1, hidden=1, **PLAIN))


def test_a_cause_must_hold_on_other_inputs() -> None:
    """On constant rows this is four times the right output, and on no others."""

    def by_magnitude(x: Tensor, weight: Tensor, eps: float) -> Tensor:
        h = x.float()
        return (2 * (h + h.roll(1, -1)) / (h.abs().mean(-1, keepdim=True) + 1e-30) * weight).to(
            x.dtype
        )

    assert_no_claim(failures("rmsnorm", by_magnitude, **ROWS | {"input": "constant"}))


def test_a_small_bug_is_not_called_rounding() -> None:
    def offset(x: Tensor, weight: Tensor) -> Tensor:
        out = x.float() @ weight.float().T
        out[:, ::16] += out.abs().mean() / 200
        return out.to(x.dtype)

    assert_no_claim(failures("linear", offset, dtype="bf16", features=160, **ROWS))
