"""Python functions and the torch peer as kernels for a mixture of experts."""

import pytest
import torch

import plumbline
from plumbline._ops.experts import peer

SIZES = {"dtype": "fp32", "tokens": 9, "experts": 5, "top_k": 3}


def test_plain_functions_get_only_what_they_name():
    @plumbline.kernel("top_k")
    def choose(logits, k):
        return logits.topk(k).indices.int()

    @plumbline.kernel("route_weights")
    def weigh(logits, choices):
        return logits.gather(1, choices.long()).float().softmax(1)

    @plumbline.kernel("experts")
    def mix(x, choices, weights, gate_up, down):
        gate, up = torch.einsum("nf,nkif->nki", x, gate_up[choices]).chunk(2, -1)
        y = torch.einsum("nki,nkfi->nkf", torch.nn.functional.silu(gate) * up, down[choices])
        return (y * weights[..., None]).sum(1).to(x.dtype)

    for function in (choose, weigh, mix):
        result = plumbline.check(function)
        assert result.ok, result
    passed = [case for case in result.cases if case["status"] == "passed"]
    assert {case["params"]["variant"] for case in passed} == {"plain", "strided"}


def test_the_torch_peer_is_right():
    result = plumbline.check("torch", "moe")
    statuses = {("weights" in case["params"], case["status"]) for case in result.cases}
    assert statuses == {(False, "passed"), (True, "unsupported")}, result


def as_gguf(blocks):
    codes = torch.cat([blocks & 15, blocks >> 4], -1)
    return codes[..., ::2] | codes[..., 1::2] << 4


# cause: the operands that are misread, and how
MISREADINGS = {
    "router_weights_ignored": (["weights"], torch.ones_like),
    "router_weights_order": (["choices"], lambda choices: choices.sort().values),
    "expert_dropped": (["weights"], lambda weights: weights * torch.tensor([1, 1, 0])),
    "weight_transposed": (["down"], lambda down: down.mT),
    "mxfp4_nibble_order": (["gate_up", "down"], as_gguf),
    "mxfp4_scale": (["gate_up_scales", "down_scales"], lambda scales: scales - 1),
}


@pytest.mark.parametrize("cause", MISREADINGS)
def test_a_misread_operand_is_named(cause):
    names, misread = MISREADINGS[cause]
    variant, shape = ("mxfp4", (5, 32, 1, 16)) if "mxfp4" in cause else ("plain", (5, 32, 32))

    @plumbline.kernel("experts")
    def mix(x, choices, weights, gate_up, down, gate_up_scales, down_scales):
        operands = {"activation": "silu", "interleaved": False, "limit": 0, "alpha": 1}
        operands |= {"up_offset": 0, "out": None, "x": x, "choices": choices, "weights": weights}
        operands |= {"gate_up": gate_up, "gate_up_scales": gate_up_scales}
        operands |= {"down": down, "down_scales": down_scales}
        # The search for a smaller failing case also tries shapes that these do not fit.
        if choices.shape == (9, 3) and down.shape == shape:
            operands |= {name: misread(operands[name]) for name in names}
        form = peer.forms(operands)["loop"]()
        return form.function(*form.arguments)

    sizes = SIZES | {"hidden": 32, "expert_intermediate": 32, "input": "random"}
    (failure,) = plumbline.check(mix, variant=variant, **sizes).failures
    assert failure["causes"] == [cause]


def test_a_routers_bugs_are_named():
    @plumbline.kernel("top_k")
    def choose(logits, k):
        return logits.bfloat16().topk(k).indices.int()

    @plumbline.kernel("route_weights")
    def weigh(logits, choices, expert_scales):
        return logits.gather(1, choices.long()).softmax(1)

    enough = SIZES | {"tokens": 60}
    (failure,) = plumbline.check(choose, variant="plain", input="close", **enough).failures
    assert failure["causes"] == ["router_low_precision"]
    (failure,) = plumbline.check(weigh, variant="scaled", input="random", **SIZES).failures
    assert failure["causes"] == ["expert_scale_dropped"]
