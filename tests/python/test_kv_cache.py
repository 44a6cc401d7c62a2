import pytest
import torch
import transformers

import plumbline

SMALL = {"dtype": "fp32", "heads": 4, "kv_heads": 2, "head_dim": 64}


def dequantised(cache, scales):
    if scales is None:
        return cache.float()
    return cache.float() * scales.repeat_interleave(cache.shape[-1] // scales.shape[-1], -1)


def served_attention(q, k, v, causal, kv_lens, page_table, k_scales, v_scales):
    outputs = []
    for b, length in enumerate(kv_lens.tolist()):
        pages = [b] if page_table is None else page_table[b].long()
        keys, values = (
            dequantised(*pair)[pages].flatten(0, 1)[:length].transpose(0, 1)
            for pair in ((k, k_scales), (v, v_scales))
        )
        mask = torch.ones(q.shape[1], length, dtype=torch.bool).tril(length - q.shape[1])
        out = torch.nn.functional.scaled_dot_product_attention(
            q[b].transpose(0, 1).float(), keys, values, mask if causal else None, enable_gqa=True
        )
        outputs.append(out.transpose(0, 1))
    return torch.stack(outputs).to(q.dtype)


def formats(result, status="passed"):
    cases = [case["params"] for case in result.cases if case["status"] == status]
    return {(params["cache"], params["page_size"] > 0) for params in cases}


def test_torch_reads_our_pages_and_codes_as_the_reference_does():
    kernel = plumbline.kernel("attention", accepts="page_table int8 fp8")(served_attention)
    result = plumbline.check(kernel, "kv_cache", **SMALL)
    assert result.ok
    assert {("native", True), ("int8", True), ("fp8", False)} <= formats(result)


def test_a_kernel_that_has_not_opted_in_sees_neither():
    def older(q, k, v, causal, kv_lens, page_table=None, k_scales=None, v_scales=None):
        assert page_table is None and k_scales is None and k.dtype == q.dtype
        return served_attention(q, k, v, causal, kv_lens, None, None, None)

    for kernel in (plumbline.kernel("attention")(older), "torch"):
        result = plumbline.check(kernel, "kv_cache", page_size=[0, 16], **SMALL)
        assert result.ok and formats(result) == {("native", False)}
    with pytest.raises(plumbline.InputError, match="gets page_table only with `accepts`"):
        plumbline.kernel("attention")(served_attention)


@pytest.mark.parametrize(
    ("cause", "spoil"),
    [
        ("cache_scales", lambda table, k, v: (table, k, k)),
        ("page_table", lambda table, k, v: (table[:1].expand_as(table), k, v)),
    ],
)
def test_a_misread_cache_is_named(cause, spoil):
    @plumbline.kernel("attention", accepts=["page_table", "int8"])
    def wrong(q, k, v, causal, kv_lens, page_table, k_scales, v_scales):
        return served_attention(q, k, v, causal, kv_lens, *spoil(page_table, k_scales, v_scales))

    axes = {"batch": 2, "q_len": 1, "kv_len": 50, "page_size": 16, "cache": "int8"}
    (record,) = plumbline.sweep(wrong, "kv_cache", variant="plain", input="random", **axes, **SMALL)
    assert record["status"] == "wrong" and record["causes"][0] == cause
    assert 0.001 < record["cache_error"] < 0.02


def test_torch_quantises_to_the_same_codes():
    @plumbline.kernel("cache_append", accepts="int8 fp8")
    def append(k, v, k_out, v_out, cache_offsets, k_scales, v_scales):
        for fresh, cache, scales in ((k, k_out, k_scales), (v, v_out, v_scales)):
            blocks = fresh.float().unflatten(-1, (scales.shape[-1], -1))
            scale = blocks.abs().amax(-1) / (127 if cache.dtype == torch.int8 else 448)
            codes = (blocks / scale[..., None]).nan_to_num().flatten(-2)
            codes = codes.round() if cache.dtype == torch.int8 else codes
            for b, first in enumerate(cache_offsets.tolist()):
                cache[b, first : first + k.shape[1]] = codes[b]
                scales[b, first : first + k.shape[1]] = scale[b]

    result = plumbline.check(append, "kv_append", page_size=0, cache=["int8", "fp8"], dtype="bf16")
    assert result.ok and formats(result) == {("int8", False), ("fp8", False)}


MODEL = "data/fixtures/llama-6x2"


@pytest.fixture
def bench(command, build):
    return lambda *flags: command(*flags, "--threads", 1, program=[build / "bin/bench"])


def test_cache_cost_has_the_perplexity_of_transformers(bench, root):
    ids = [(7 * i * i + 3) % 31 for i in range(70)]
    outcome = bench("cache-cost", "--model", root / MODEL, "--dtype", "fp32", "--tokens", ids)
    plain, rotated, int8, _, fp8, _ = outcome.json["caches"]
    model = transformers.AutoModelForCausalLM.from_pretrained(root / MODEL, dtype=torch.float32)
    loss = model(torch.tensor([ids]), labels=torch.tensor([ids])).loss
    assert plain["perplexity"] == pytest.approx(loss.exp().item(), rel=1e-4)
    assert (
        plain["kl_max"] == 0 and rotated["kl_max"] < 1e-9 < int8["kl_mean"] < fp8["kl_mean"] < 0.1
    )
    assert (int8["format"], int8["bytes"] * 16 * 4) == ("int8", plain["bytes"] * (16 + 4))
    refused = bench("cache-cost", "--model", root / MODEL, "--tokens", "1")
    assert refused.returncode == 2 and "at least two tokens" in refused.stderr


def test_generate_keeps_a_quantised_cache_for_a_ragged_batch(bench, root):
    flags = ["generate", "--model", root / MODEL, "--dtype", "fp32", "--greedy", "--no-roof"]
    flags += ["--system-tokens", "4,5", "--tokens", "1,2,3", "--tokens", "9", "--max-new-tokens", 3]
    plain = bench(*flags).json
    quantised = bench(*flags, "--kv-cache", "int8", "--rotate-cache")
    assert "int8 rotated" in quantised.stdout
    assert quantised.json["sequences"] == plain["sequences"]
