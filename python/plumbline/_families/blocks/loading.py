"""Loads a transformers model of any kind, or a PEFT adapter on its base."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from plumbline._errors import InputError, require
from plumbline._families.blocks import decoder
from plumbline._hub import is_gguf
from plumbline._recorder import dtype_name


def from_pretrained(loader: Any, name: str, **options: object) -> Any:
    if is_gguf(name):
        name, options["gguf_file"] = str(Path(name).absolute().parent), Path(name).name
    if name.startswith(("/", ".")) and not Path(name).is_dir():
        raise InputError(f"{name}: no such folder")
    try:
        return loader.from_pretrained(name, **options)
    except Exception as error:  # transformers, its hub client and safetensors share no base class
        raise InputError(f"{name}: {loader.__name__} cannot load it: {error}") from error


def _class_for(config: Any, recorded: str | None) -> Any:
    import transformers

    def known(name: str | None) -> Any:
        found = getattr(transformers, name or "", None)
        return found if isinstance(config, getattr(found, "config_class", None) or ()) else None

    own = known(next(iter(config.architectures or []), None))
    causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    if known(recorded):
        return known(recorded)
    if config.model_type in decoder.BUILT_IN_TYPES and causal:
        return transformers.AutoModelForCausalLM
    if own is not None:
        return own
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    return transformers.AutoModelForCausalLM if causal else transformers.AutoModel


def load_model(
    name: str, dtype: object, implementation: str, device: str, recorded: str | None = None
) -> Any:
    from transformers import AutoConfig

    if Path(name, "adapter_config.json").exists():
        require("peft")
        from peft import PeftConfig, PeftModel

        base = from_pretrained(PeftConfig, name).base_model_name_or_path
        return PeftModel.from_pretrained(
            load_model(base, dtype, implementation, device), name
        ).eval()
    config = from_pretrained(AutoConfig, name)
    # Converting after loading would round the RoPE frequencies too.
    model, report = from_pretrained(
        _class_for(config, recorded),
        name,
        dtype=dtype_name(dtype) if dtype else "auto",
        attn_implementation=implementation,
        output_loading_info=True,
        **decoder.load_options(config),
    )
    if report["missing_keys"]:  # transformers would fill them with random numbers
        raise InputError(f"{name}: the checkpoint has no tensor '{min(report['missing_keys'])}'")
    try:
        return model.to(device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"device '{device}': {error}") from error


def load_reference(name: str, dtype: object, call: dict[str, Any]) -> Any:
    """As the model of a recorded call was loaded."""
    require("transformers")
    name = str(Path(name).parent) if Path(name).is_file() else name
    implementation = "sdpa" if call.get("implementation") == "sdpa" else "eager"
    return load_model(name, dtype, implementation, "cpu", call.get("class"))
