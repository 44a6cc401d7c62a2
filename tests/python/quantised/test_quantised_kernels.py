"""A user's kernel gets the formats that it names, and its misreadings of them are named."""

import pytest
import torch

import plumbline


def q4_0_kernel(name, unpack):
    @plumbline.kernel("linear", name=name, accepts=["q4_0"], dtypes=["fp32"])
    def linear(x, weight, weight_format=None):
        if weight_format is None:
            raise NotImplementedError
        scales = weight[..., :2].contiguous().view(torch.float16).float()
        return x @ (scales * unpack(weight[..., 2:].int())).flatten(1).T

    return linear


@pytest.mark.parametrize(
    ("cause", "unpack"),
    [
        (None, lambda codes: torch.cat([codes % 16, codes // 16], -1) - 8),
        ("nibble_order", lambda codes: torch.stack([codes % 16, codes // 16], -1).flatten(2) - 8),
        ("zero_point", lambda codes: torch.cat([codes % 16, codes // 16], -1) - 7),
    ],
)
def test_q4_0(cause, unpack):
    kernel = q4_0_kernel(f"q4_{cause}", unpack)
    result = plumbline.check(kernel, "linear", weights="q4_0", hidden=256, features=48, tokens=3)
    assert result.ok == (cause is None)
    assert cause is None or cause in result.failures[0]["causes"], result.failures[0]


def test_a_kernel_that_names_no_format_gets_none():
    @plumbline.kernel("linear", name="dense_only")
    def linear(x, weight):
        return (x.double() @ weight.double().T).to(x.dtype)

    cases = plumbline.check(linear, "linear", weights="q8_0,fp8_block", hidden=256).cases
    assert {case["status"] for case in cases} == {"unsupported"}
