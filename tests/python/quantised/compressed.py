"""Checkpoints as compressed-tensors writes them, with each scale from its values' range."""

import torch
from compressed_tensors import ModelCompressor
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam


def set_scales(module):
    weight, arguments = module.weight.detach(), module.quantization_scheme.weights
    down, across = module.weight_scale.reshape(len(module.weight_scale), -1).shape
    tall, wide = arguments.block_structure or (len(weight) // down, weight.shape[1] // across)
    padding = (0, across * wide - weight.shape[1], 0, down * tall - len(weight))
    tiles = torch.nn.functional.pad(weight, padding).view(down, tall, across, wide)
    factor = None
    if hasattr(module, "weight_global_scale"):
        factor = module.weight_global_scale.copy_(generate_gparam(weight.min(), weight.max()))
    found = calculate_qparams(tiles.amin((1, 3)), tiles.amax((1, 3)), arguments, factor)
    for name, values in zip(("weight_scale", "weight_zero_point"), found, strict=True):
        if (parameter := getattr(module, name, None)) is not None:
            parameter.copy_(values.view(parameter.shape))


@torch.no_grad()
def compress(model, scheme):
    """In place. `scheme` is a preset's name."""
    settings = QuantizationConfig(
        config_groups={scheme: ["Linear"]}, ignore=["lm_head", "re:.*mlp.gate$"]
    )
    apply_quantization_config(model, settings)
    for module in model.modules():
        if hasattr(module, "weight_scale"):
            set_scales(module)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    return compressor


def save(model, scheme, folder):
    compressor = compress(model, scheme)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    return folder
