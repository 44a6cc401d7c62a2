"""Each decoder gives the bits that its format's own library gives. A lookup has no budget."""

import functools

import compressed
import gguf
import numpy as np
import pytest
import torch
from compressed_tensors.compressors.nvfp4 import base as nvfp4

import plumbline

ROWS, DEPTH = 136, 512
GGUF_TYPES = "q8_0 q4_0 q4_1 q5_0 q5_1 q2_k q3_k q4_k q5_k q6_k iq4_nl iq4_xs mxfp4_gguf"


def assert_decodes_to(values, name, codes, **parts):
    operands = {f"table_{part}": tensor for part, tensor in parts.items() if tensor is not None}
    operands |= {"ids": torch.arange(len(values)), "table": codes, "table_format": name}
    plumbline.assert_matches(values, "embedding", **operands)
    off = values.clone()
    off.view(torch.int32)[5, values[5].abs().argmax()] ^= 1
    assert not plumbline.judge(off, "embedding", **operands).ok


@pytest.mark.parametrize("name", GGUF_TYPES.split())
def test_gguf_blocks_of_random_bytes(name):
    kind = gguf.GGMLQuantizationType[name.removesuffix("_gguf").upper()]
    size, width = gguf.GGML_QUANT_SIZES[kind]
    count = ROWS * DEPTH // size
    blocks = np.random.default_rng(0).integers(0, 256, (2 * count, width), np.uint8)
    with np.errstate(all="ignore"):
        values = gguf.dequantize(blocks, kind)
    finite = np.flatnonzero(np.isfinite(values).all(axis=1))[:count]
    codes = torch.from_numpy(blocks[finite]).view(ROWS, -1, width)
    assert_decodes_to(torch.from_numpy(values[finite]).view(ROWS, DEPTH), name, codes)


@pytest.mark.parametrize(
    ("scheme", "name"),
    [
        ("FP8", "fp8_tensor"),
        ("FP8_DYNAMIC", "fp8_channel"),
        ("FP8_BLOCK", "fp8_block"),
        ("W8A8", "int8"),
        ("W4A16", "int4_packed"),
        ("W4A16_ASYM", "int4_packed"),
        ("W8A16", "int8_packed"),
        ("NVFP4A16", "nvfp4"),
    ],
)
def test_compressed_tensors(scheme, name, monkeypatch):
    # It would otherwise round NVFP4's values to bf16.
    unpack = functools.partial(nvfp4.unpack_fp4_from_uint8, dtype=torch.float32)
    monkeypatch.setattr(nvfp4, "unpack_fp4_from_uint8", unpack)
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(DEPTH, ROWS, bias=False))
    compressor = compressed.compress(model, scheme)
    stored = {key: tensor.clone() for key, tensor in model[0].state_dict().items()}
    compressor.decompress_model(model)
    scales, factor = stored["weight_scale"], stored.get("weight_global_scale")
    assert_decodes_to(
        model[0].weight.detach().float(),
        name,
        stored.get("weight_packed", stored.get("weight")),
        scales=scales.view(len(scales), -1),
        zeros=stored.get("weight_zero_point"),
        factors=None if factor is None else factor.view(1, 1),
    )


def test_a_group_past_the_scales_is_refused():
    with pytest.raises(plumbline.InputError, match="table_groups must lie between 0 and 1"):
        plumbline.judge(
            torch.zeros(1, 16),
            "embedding",
            ids=torch.tensor([7]),
            table=torch.zeros(2, 8, dtype=torch.int32),
            table_scales=torch.ones(2, 8),
            table_zeros=torch.zeros(2, 1, dtype=torch.int32),
            table_groups=torch.full([16], 2),
            table_format="gptq",
        )
