"""plumbline.verify and export, with a PyTorch module as the reference."""

import copy
import json

import h5py
import peft
import pytest
import torch
import transformers
from any_models import inner_weights, scaled, tiny_model, verified
from torch import nn

import plumbline
from plumbline import InputError
from plumbline._families.blocks.decoder import BUILT_IN_TYPES

TOKENS = [[5, 17, 9, 33, 101, 7, 64, 12]]


@pytest.fixture
def dump(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "dump.h5"


def recorded(port, dump, *inputs, **options):
    with torch.no_grad(), plumbline.record(port, dump, **options):
        port(*inputs)
    return dump


@pytest.mark.parametrize(
    ("kind", "auto", "dtype", "options"),
    [
        ("gpt2", "CausalLM", torch.float16, {"decode_steps": 2}),
        ("mamba", "CausalLM", torch.float32, {"decode_steps": 2}),
        ("mixtral", "CausalLM", torch.bfloat16, {"decode_steps": 1}),
        ("qwen3_next", "CausalLM", torch.bfloat16, {"decode_steps": 1}),
        ("gemma3_text", "CausalLM", torch.float32, {"prompts": [[5, 6, 7, 8], [9, 10]]}),
        ("t5", "Seq2SeqLM", torch.float32, {"decode_steps": 2}),
        ("vit", "ImageClassification", torch.bfloat16, {"prompts": []}),
    ],
)
def test_an_honest_model_passes_and_a_fault_is_located(kind, auto, dtype, options, dump):
    own = {"image_size": 32} if kind == "vit" else {}
    model = tiny_model(kind, dtype, getattr(transformers, f"AutoModelFor{auto}"), **own)
    honest = verified(model, dump, **options)
    assert (honest["verdict"], honest["first"]) == ("pass", None)
    assert {t["step"] for t in honest["tensors"]} == set(range(1 + options.get("decode_steps", 0)))
    path = inner_weights(model, honest)[-2]
    with scaled(model, path):
        plumbline.export(model, options.get("prompts", TOKENS), dump)
    result = plumbline.verify(model, dump)
    assert (result["verdict"], result["first"]["tensor"]) == ("fail", path)
    assert {check["tensor"] for check in result["tensors"] if check["status"] == "wrong"} == {path}


@pytest.mark.parametrize(
    ("field", "tensor", "cause"),
    [
        (
            {"rms_norm_eps": 1e-6},
            "model.layers.0.input_layernorm",
            r"variance_epsilon = 1e-06, not 1e-05 (modeling_phi3.py:",
        ),
        (
            {"rope_parameters": {"rope_type": "default", "rope_theta": 500000.0}},
            "model.rotary_emb",
            "of model.rotary_emb.inv_freq = 500000, not 10000",
        ),
        ({"hidden_act": "gelu"}, "model.layers.0.mlp.activation_fn", "gelu in place of silu"),
    ],
)
def test_a_misread_config_is_named(field, tensor, cause, dump):
    plumbline.export(tiny_model("phi3", **field), TOKENS, dump)
    first = plumbline.verify(tiny_model("phi3"), dump)["first"]
    assert first["tensor"] == tensor and cause in first["diagnosis"]


def test_a_fault_between_modules_points_at_the_code_there(dump):
    model = tiny_model("phi3")
    port = copy.deepcopy(model)
    port.model.layers[1].self_attn.scaling *= 2
    plumbline.export(port, TOKENS, dump)
    first = plumbline.verify(model, dump)["first"]
    assert first["tensor"] == "model.layers.1.self_attn.o_proj"
    assert "the code of model.layers.1.self_attn " in first["may_also_lie_in"]
    assert "= 0.5, not 0.25" in first["diagnosis"]


def test_a_cache_that_goes_wrong_in_a_decode_step(dump):
    model = tiny_model("gpt2")
    with torch.no_grad(), plumbline.record(model, dump):
        cache = model(torch.tensor(TOKENS)).past_key_values
        cache.layers[1].values[:, :, 3] = 0
        model(torch.tensor([[4]]), past_key_values=cache)
    first = plumbline.verify(model, dump)["first"]
    assert (first["step"], first["tensor"]) == (1, "transformer.h.1.attn.c_proj")


def test_generate_is_recorded_step_by_step(dump):
    model = tiny_model("t5", auto=transformers.AutoModelForSeq2SeqLM, decoder_start_token_id=0)
    with plumbline.record(model, dump):
        model.generate(torch.tensor(TOKENS), max_new_tokens=3, min_new_tokens=3, num_beams=1)
    result = plumbline.verify(model, dump)
    assert (result["verdict"], result["step_tokens"]) == ("pass", [1, 1, 1])
    assert "No recorded call ran encoder." in result["notes"]


def test_a_cache_from_before_the_recording_is_refused(dump):
    model = tiny_model("gpt2")
    cache = model(torch.tensor(TOKENS)).past_key_values
    with plumbline.record(model, dump):
        model(torch.tensor([[4]]), past_key_values=cache)
    with pytest.raises(InputError, match="record from the first call on"):
        plumbline.verify(model, dump)


def test_a_peft_adapter_with_the_wrong_scale(dump):
    settings = peft.LoraConfig(r=4, target_modules=["qkv_proj"], init_lora_weights=False)
    model = peft.get_peft_model(tiny_model("phi3"), settings).eval()
    assert verified(model, dump, decode_steps=1)["verdict"] == "pass"
    port = copy.deepcopy(model)
    port.base_model.model.model.layers[1].self_attn.qkv_proj.scaling["default"] = 1.0
    plumbline.export(port, TOKENS, dump)
    first = plumbline.verify(model, dump)["first"]
    assert first["tensor"] == "base_model.model.model.layers.1.self_attn.qkv_proj"
    assert "scaling = 1, not 2" in first["diagnosis"] or "no mul" in first["diagnosis"]


class Recurrent(nn.Module):
    """Keeps its state in an attribute, takes a vector, and returns a dict."""

    def __init__(self, gain=1.0):
        super().__init__()
        self.cell, self.state, self.gain = nn.GRUCell(32, 32), None, gain

    def forward(self, x):
        self.state = self.cell(x, self.state)
        return {"sum": self.state.sum(), "scaled": self.state * 3 * self.gain}


def test_state_in_an_attribute_and_outputs_in_a_dict(dump):
    model = Recurrent()
    for gain, expected in ((1.0, None), (1.01, "output#scaled")):
        port = copy.deepcopy(model)
        port.gain = gain
        with plumbline.record(port, dump):
            for x in torch.randn(3, 32):
                port(x)
        result = plumbline.verify(model, dump)
        assert (result["first"] or {}).get("tensor") == expected
        assert result["coverage"]["judged"] == 9 and model.state is None


def convolutions():
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32, 32), nn.Linear(32, 32)).eval()


def test_a_model_in_fp32_judges_a_port_in_bf16(dump):
    model = convolutions()
    port = copy.deepcopy(model).bfloat16()
    result = plumbline.verify(model, recorded(port, dump, torch.randn(2, 3, 9, 9).bfloat16()))
    assert (result["verdict"], result["coverage"]["judged"]) == ("pass", 8)
    assert model[0].weight.dtype == torch.float32


def test_another_modules_weight_is_named(dump):
    model = convolutions()
    port = copy.deepcopy(model)
    port[6].weight = port[5].weight
    first = plumbline.verify(model, recorded(port, dump, torch.randn(2, 3, 9, 9)))["first"]
    assert first["tensor"] == "6" and "5.weight in place of 6.weight" in first["diagnosis"]


def test_only_what_the_dump_has_is_judged(dump):
    model, ids = tiny_model("phi3"), torch.tensor(TOKENS)
    result = plumbline.verify(model, recorded(model, dump, ids, names=r"model\.layers\.\d"))
    judged = [check for check in result["tensors"] if check["status"] == "passed"]
    assert [(check["tensor"], check["basis"]) for check in judged] == [
        ("model.layers.0", "span"),
        ("model.layers.1", "span"),
    ]
    result = plumbline.verify(model, recorded(model, dump, ids, names="model.embed_tokens"))
    assert result["verdict"] == "not_judged"
    with pytest.raises(InputError, match="no activation was recorded"):
        recorded(model, dump.with_name("empty.h5"), ids, names="nothing")
    assert not dump.with_name("empty.h5").exists()


def test_an_engines_dump_with_a_name_map(dump, tmp_path):
    model = tiny_model("phi3")
    plumbline.export(model, TOKENS, dump, decode_steps=1)
    with h5py.File(dump, "r+") as file:
        del file["calls"]
        for step in file["steps"].values():
            for name in [name for name in step if name.startswith("model.layers.")]:
                if name.endswith("down_proj"):
                    step[f"ffn_out-{name.split('.')[2]}"] = step[name][0].astype("float16")
                del step[name]
        file["steps/1/ffn_out-1"][0, 5] += 1
    names = tmp_path / "names.json"
    rules = {"ffn_out-{layer}": "model.layers.{layer}.mlp.down_proj"}
    names.write_text(json.dumps({"version": 1, "names": rules}))
    result = plumbline.verify(model, dump, names=names)
    assert (result["first"]["step"], result["first"]["tensor"]) == (
        1,
        "model.layers.1.mlp.down_proj",
    )
    assert result["unknown_tensors"] == []


def test_a_released_dump_passes_with_either_reference(root):
    folder = root / "data/fixtures/llama-6x2"
    built_in = plumbline.verify(folder, folder / "bf16.h5")
    simulated = plumbline.verify(folder, folder / "bf16.h5", reference="torch")
    assert built_in["verdict"] == simulated["verdict"] == "pass"
    assert built_in.keys() == simulated.keys() and built_in["chained"] and not simulated["chained"]


def test_a_dump_of_another_model_is_refused(dump):
    plumbline.export(tiny_model("phi3"), TOKENS, dump)
    with pytest.raises(InputError, match="is the dump of this model"):
        plumbline.verify(tiny_model("phi3", hidden_size=32), dump)
    with h5py.File(dump, "r+") as file:
        file["calls/0/call"][:4] = 0
    with pytest.raises(InputError, match="calls/0/call is damaged"):
        plumbline.verify(tiny_model("phi3"), dump)


def test_the_commands(command, dump, tmp_path):
    model, folder = tiny_model("gpt2"), tmp_path / "gpt2"
    model.save_pretrained(folder)
    exported = command("export", "--model", folder, "--tokens", "5,6,7", "--out", dump)
    assert "python -m plumbline verify" in exported.stdout
    flags = ("verify", "--model", folder, "--dump", dump)
    honest = command(*flags)
    assert honest.returncode == 0 and "'gpt2' has no built-in family" in honest.stderr
    assert command(*flags, "--reference", "builtin").returncode == 2
    assert "--backend needs a built-in family" in command(*flags, "--backend", "cpu").stderr
    with scaled(model, "transformer.h.1.mlp.c_fc"):
        plumbline.export(model, TOKENS, dump)
    faulty = command(*flags, "--out", tmp_path / "out")
    assert (
        faulty.returncode == 1 and "first wrong tensor is transformer.h.1.mlp.c_fc" in faulty.stdout
    )
    assert "transformer.h.1" in (tmp_path / "out/verify.html").read_text()


def test_the_exporter_knows_the_built_in_families():
    from plumbline import _native

    assert sorted(BUILT_IN_TYPES) == sorted(_native.built_in_model_types())
