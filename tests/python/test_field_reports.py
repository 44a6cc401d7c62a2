"""Faults that were reported in public of other projects' kernels, re-created from their causes.

Each kernel is checked with its fault and without, on the cases that `check` picks for itself.
"""

import math

import pytest
import torch
from plain_kernels import check, logits, weighed
from torch.nn import functional

pytestmark = pytest.mark.parametrize("faulty", [True, False])


def assert_told_apart(result, faulty):
    assert result.ok != faulty, result
    assert {failure["status"] for failure in result.failures} <= {"wrong"}


def test_a_tile_padded_before_the_soft_cap(faulty):
    """llama.cpp: tanh turns the padding's -inf into a finite score."""

    def tiled(q, k, v, scale, causal, softcap):
        scores = logits(q.float(), k, scale, causal)
        if softcap:
            scores = torch.where(scores.isinf(), scores, softcap * (scores / softcap).tanh())
        padding = -softcap if faulty and softcap and not causal else -math.inf
        padded = functional.pad(scores, (0, -k.shape[1] % 64), value=padding)
        return weighed(padded.softmax(-1)[..., : k.shape[1]], v)

    assert_told_apart(check("attention", tiled, "flash_sdpa", dtype="bf16"), faulty)


def test_a_maximum_stuck_at_zero_after_a_masked_tile(faulty):
    """FlashAttention: tiles run from right to left, and a hidden one leaves a maximum of 0."""

    def from_the_right(q, k, v, scale, causal):
        scores = logits(q.float(), k, scale, causal)
        most = scores.amax(-1, keepdim=True)
        if faulty:
            hidden = scores[..., (k.shape[1] - 1) // 128 * 128 :].isinf().all(-1, keepdim=True)
            most = torch.where(hidden, most.clamp(min=0), most)
        weights = (scores - most).exp()
        return weighed(weights / weights.sum(-1, keepdim=True), v)

    axes = {"dtype": "bf16", "variant": "plain"}
    assert_told_apart(check("attention", from_the_right, "flash_sdpa", **axes), faulty)


def test_a_tile_that_does_not_divide_a_large_page(faulty):
    """TileOPs: each page is read in whole tiles of up to 128 slots, and its tail is skipped."""

    def paged(q, k, v, scale, causal, kv_lens, page_table):
        size, out = k.shape[1], torch.empty_like(q)
        read = size // 128 * 128 if faulty and page_table is not None and size > 128 else size
        for b in range(len(q)):
            pages = [b] if page_table is None else page_table[b].clamp(0, len(k) - 1)
            length = size if kv_lens is None else kv_lens[b]
            keys, values = (cache[pages].flatten(0, 1)[None, :length] for cache in (k, v))
            scores = logits(q[b : b + 1].float(), keys, scale, causal)
            scores[..., torch.arange(keys.shape[1]) % size >= read] = -math.inf
            out[b] = weighed(scores.softmax(-1), values)[0]
        return out

    axes = {"dtype": "bf16", "variant": "plain", "cache": "native"}
    result = check("attention", paged, "kv_cache", declared={"accepts": "page_table"}, **axes)
    assert_told_apart(result, faulty)


def test_a_shortcut_for_one_position_that_forgets_the_batch(faulty):
    """MLX: one token a sequence, all at one position, and only the first sequence is written."""

    def rope(x, positions, inv_freq):
        turns = torch.polar(torch.ones(()), positions[..., None, None] * inv_freq)
        turned = torch.complex(*x.float().chunk(2, -1)) * turns
        if faulty and x.shape[1] == 1 and len(positions.unique()) == 1:
            turned[1:] = 0
        return torch.cat((turned.real, turned.imag), -1).to(x.dtype)

    assert_told_apart(check("rope", rope, dtype="bf16", variant="plain"), faulty)


def test_experts_that_count_one_block_of_tokens(faulty):
    """uzu: only the first 256 tokens are scattered to their experts."""

    def mix(x, choices, weights, gate_up, down):
        gate, up = torch.einsum("nf,nkif->nki", x.float(), gate_up[choices].float()).chunk(2, -1)
        y = torch.einsum("nki,nkfi->nkf", functional.silu(gate) * up, down[choices].float())
        if faulty:
            y[256:] = 0
        return (y * weights[..., None]).sum(1).to(x.dtype)

    assert_told_apart(check("experts", mix, dtype="bf16", variant="plain"), faulty)
