"""Checkpoints whose matrices AutoGPTQ packs, or AutoAWQ unpacks, hold the values that they find."""

import json
import runpy
from pathlib import Path

import pytest
import safetensors.torch
import tiny_models
import torch
from test_decoders import assert_decodes_to

LIBRARIES = Path(__file__).parents[3] / "build-quantisers"
pytestmark = pytest.mark.skipif(not LIBRARIES.exists(), reason="needs scripts/setup-quantisers")
GROUP = 32


def scales_for(rows, depth, bits):
    """Of few digits, so that 16-bit arithmetic is exact on them."""
    return torch.randint(4, 8, (depth // GROUP, rows)) * 2.0 ** (-5 - bits)


def gptq(rows, depth, bits):
    """With the columns' groups shuffled, as `desc_act` leaves them."""
    library = runpy.run_path(LIBRARIES / "auto_gptq/nn_modules/qlinear/qlinear_cuda.py")
    layer = library["QuantLinear"](bits, GROUP, depth, rows, False, weight_dtype=torch.float32)
    scales = scales_for(rows, depth, bits)
    zeros = torch.randint(1, 2**bits, scales.shape)
    groups = (torch.randperm(depth) // GROUP).int()
    dense = torch.nn.Linear(depth, rows, bias=False)
    dense.weight.data = (scales[groups] * (torch.randint(2**bits, (depth, rows)) - zeros[groups])).T
    layer.pack(dense, scales.T, zeros.T.float(), groups)
    return layer(torch.eye(depth)).T, dict(layer.named_buffers())


def awq(rows, depth, bits):
    library = runpy.run_path(LIBRARIES / "awq/utils/packing_utils.py")
    codes, zeros = (
        torch.randint(-(2**31), 2**31, (count, rows // 8)).int()
        for count in (depth, depth // GROUP)
    )
    scales = scales_for(rows, depth, bits).half()
    values = library["dequantize_gemm"](codes, zeros, scales, bits, GROUP).T.float()
    return values, {"qweight": codes, "qzeros": zeros, "scales": scales}


FORMATS = pytest.mark.parametrize(
    ("name", "quantise", "bits"), [("gptq", gptq, 4), ("gptq8", gptq, 8), ("awq", awq, 4)]
)


@FORMATS
def test_a_matrix(name, quantise, bits):
    torch.manual_seed(0)
    values, parts = quantise(96, 256, bits)
    assert_decodes_to(
        values.contiguous(),
        name,
        parts["qweight"],
        scales=parts["scales"].float(),
        zeros=parts["qzeros"],
        groups=parts.get("g_idx"),
    )


@FORMATS
def test_a_checkpoint_generates_as_its_values_do(bench, tmp_path, name, quantise, bits):
    def logits(folder):
        flags = ["--tokens", "5,6,7", "--max-new-tokens", 4, "--no-roof", "--dtype", "fp32"]
        done = bench("generate", "--model", folder, *flags, "--logits", folder / "logits")
        assert done.returncode == 0 and "no use" not in done.stderr, done.stderr
        return safetensors.torch.load_file(folder / "logits")["0"]

    dense, packed = (
        tiny_models.save("qwen2", tmp_path / own, hidden_size=64, intermediate_size=96)
        for own in ("dense", "packed")
    )
    values, codes = (safetensors.torch.load_file(dense / "model.safetensors") for _ in range(2))
    for key in [key for key in values if key.endswith("_proj.weight")]:
        values[key], parts = quantise(*codes.pop(key).shape, bits)
        codes |= {key.removesuffix("weight") + part: tensor for part, tensor in parts.items()}
    for folder, tensors in (packed, codes), (dense, values):
        tensors = {key: tensor.contiguous().clone() for key, tensor in tensors.items()}
        safetensors.torch.save_file(tensors, folder / "model.safetensors")
    config = json.loads((packed / "config.json").read_text())
    config["quantization_config"] = {"quant_method": quantise.__name__, "bits": bits}
    (packed / "config.json").write_text(json.dumps(config))
    torch.testing.assert_close(logits(packed), logits(dense), atol=1e-4, rtol=1e-4)
    assert bench("audit", "--model", packed, "--source", dense).returncode == 0
