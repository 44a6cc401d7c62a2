import json
import re
import shutil

import h5py
import pytest
import tiny_models
import torch
import transformers

import plumbline

DTYPES = ["float32", "bfloat16"]
# A padded batch, longer than the window, that decodes for longer than the window.
PROMPTS = [list(range(3, 20)), list(range(30, 41))]
STEPS = {"decode_steps": tiny_models.WINDOW + 3, "prefill_chunk": 9}


@pytest.fixture
def dump(tmp_path):
    return tmp_path / "dump.h5"


@pytest.fixture
def verify(build, command, dump):
    def run(model, *flags):
        flags = ["--model", model, "--dump", dump, *flags]
        return command("verify", *flags, program=[build / "bin/bench"])

    return run


def keep_only(dump, kept):
    with h5py.File(dump, "r+") as file:
        for step in file["steps"].values():
            for name in [key for key in step if key.startswith("model.") and not kept(key)]:
                del step[name]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", tiny_models.FAMILIES)
def test_a_family_verifies_in_full_and_from_fewer_tensors(saved, dump, verify, name, dtype):
    plumbline.export(saved(name), PROMPTS, dump, dtype=dtype, **STEPS)
    outcome = verify(saved(name))
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    assert outcome.json["unknown_tensors"] == []
    assert {tensor["status"] for tensor in outcome.json["tensors"]} == {"passed"}
    with h5py.File(dump) as file:
        assert f"transformers {transformers.__version__}" in file.attrs["producer"]
        assert "eager attention" in file.attrs["producer"]

    for kept in (
        lambda name: not re.search("router|experts|per_layer", name),
        lambda name: re.fullmatch(r"model\.layers\.\d+", name),
    ):
        keep_only(dump, kept)
        outcome = verify(saved(name), "--isolated-only")
        assert outcome.returncode == 0, outcome.stdout + outcome.stderr


def setting(path, value):
    """Sets an attribute, or fills a tensor, under the text model."""

    def plant(model):
        owner, _, name = path.rpartition(".")
        holder = model.config if owner == "config" else model.get_submodule(owner)
        if torch.is_tensor(getattr(holder, name)):
            getattr(holder, name).data.fill_(value)
        else:
            setattr(holder, name, value)

    return plant


def plain_norm_weight(model):
    norm = model.layers[1].post_attention_layernorm
    norm.forward = lambda x: (norm._norm(x.float()) * norm.weight.float()).type_as(x)


def offset_stored_in_the_weight(model):
    """Exact in real numbers, but the sum loses the weight's last bits."""
    weight = model.layers[1].input_layernorm.weight
    weight.data = (weight.data + 1).float() - 1


def truncated_yarn(model):
    model.config.rope_parameters["truncate"] = True
    model.rotary_emb = type(model.rotary_emb)(model.config)


def one_rope_for_all(model):
    model.rotary_emb.sliding_attention_inv_freq = 1e4 ** -(torch.arange(8) / 8)


def frequencies_of_the_rotated_part(model):
    model.rotary_emb.full_attention_inv_freq **= 4


def first_layers_input_for_all(model):
    inputs = {}

    def replace(_, args):
        return args[0], inputs.setdefault(args[0].shape, args[1]), *args[2:]

    for layer in model.layers:
        layer.register_forward_pre_hook(replace)


def shared_v_is_k(model):
    def replace(_, args, kwargs):
        keys, _values = kwargs["shared_kv_states"]["sliding_attention"]
        return args, kwargs | {"shared_kv_states": {"sliding_attention": (keys, keys)}}

    model.layers[2].self_attn.register_forward_pre_hook(replace, with_kwargs=True)


def v_from_normalised_k(model):
    attention = model.layers[1].self_attn
    attention.v_norm.register_forward_pre_hook(lambda _, args: args[0] * attention.k_norm.weight)


def last_expert_for_all(model):
    def replace(_, args):
        choices = args[1].clone()
        choices[:, 0] = torch.where((choices == 7).any(1), choices[:, 0], 7)
        return args[0], choices, args[2]

    model.layers[1].mlp.experts.register_forward_pre_hook(replace)


NO_NORM = torch.nn.Identity()
# The family, the fault, the first wrong tensor, and its cause if one is known.
FAULTS = [
    ("mistral", setting("config.sliding_window", 7), "layers.0.self_attn.sdpa", "sliding_window"),
    (
        "qwen2",
        setting("layers.1.self_attn.k_proj.bias", 0),
        "layers.1.self_attn.k_proj",
        "bias_dropped",
    ),
    (
        "qwen3",
        setting("layers.1.self_attn.k_norm", NO_NORM),
        "layers.1.self_attn.k_norm",
        "norm_dropped",
    ),
    (
        "qwen3_moe",
        setting("layers.1.mlp.gate.norm_topk_prob", False),
        "layers.1.mlp.router_weights",
        "router_renormalisation",
    ),
    ("qwen3_moe", last_expert_for_all, "layers.1.mlp.router_choices", None),
    (
        "gpt_oss",
        setting("layers.1.self_attn.sinks", -1e4),
        "layers.1.self_attn.sdpa",
        "sinks_ignored",
    ),
    (
        "gpt_oss",
        setting("layers.1.mlp.experts.limit", 1e4),
        "layers.1.mlp.experts",
        "clamp_ignored",
    ),
    ("gpt_oss", truncated_yarn, "layers.0.self_attn.q_rope", "rope_yarn_truncate"),
    (
        "gemma2",
        setting("layers.1.self_attn.attn_logit_softcapping", None),
        "layers.1.self_attn.sdpa",
        "softcap_ignored",
    ),
    ("gemma2", setting("embed_tokens.embed_scale", 1), "embed_tokens", "scale_dropped"),
    ("gemma2", plain_norm_weight, "layers.1.post_attention_layernorm", "norm_weight_offset"),
    ("gemma3", one_rope_for_all, "layers.0.self_attn.q_rope", "rope_theta"),
    (
        "gemma3_multimodal",
        setting("layers.1.self_attn.scaling", 0.25),
        "layers.1.self_attn.sdpa",
        "attention_scale",
    ),
    ("gemma4", setting("layers.1.layer_scalar", 1), "layers.1", "scale_dropped"),
    (
        "gemma4",
        setting("layers.0.self_attn.v_norm", NO_NORM),
        "layers.0.self_attn.v_norm",
        "norm_dropped",
    ),
    ("gemma4", frequencies_of_the_rotated_part, "layers.1.self_attn.q_rope", "rope_partial"),
    ("gemma4", first_layers_input_for_all, "layers.1.per_layer_gated", None),
    ("gemma4", shared_v_is_k, "layers.2.self_attn.sdpa", None),
    ("gemma4_moe", v_from_normalised_k, "layers.1.self_attn.v_norm", "wrong_input"),
    (
        "gemma4_moe",
        setting("layers.1.router.per_expert_scale", 1),
        "layers.1.router_weights",
        "expert_scale_dropped",
    ),
]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("name", "plant", "tensor", "cause"), FAULTS, ids=[f"{f[0]}-{f[2]}" for f in FAULTS]
)
def test_a_fault_in_a_familys_own_feature_is_located(
    saved, dump, verify, name, plant, tensor, cause, dtype
):
    model = transformers.AutoModelForCausalLM.from_pretrained(
        saved(name), dtype=dtype, attn_implementation="eager", experts_implementation="eager"
    )
    plant(model.get_decoder())
    plumbline.export(model, PROMPTS, dump, decode_steps=1)
    outcome = verify(saved(name), "--isolated-only")
    assert outcome.returncode == 1, outcome.stderr
    first = outcome.json["first"]
    assert (first["step"], first["tensor"], first["side"]) == (0, f"model.{tensor}", "dump")
    assert first["causes"][:1] == ([cause] if cause else [])


def test_a_norm_weight_stored_with_its_offset_is_named(saved, dump, verify):
    model = transformers.AutoModelForCausalLM.from_pretrained(saved("gemma3"), dtype="bfloat16")
    offset_stored_in_the_weight(model.model)
    plumbline.export(model, PROMPTS, dump)
    assert verify(saved("gemma3"), "--isolated-only").returncode == 0  # within eager's rounding
    with h5py.File(dump, "r+") as file:
        file.attrs["rounding"] = "fused+scores+rope_terms+activation+scale_steps"
    first = verify(saved("gemma3"), "--isolated-only").json["first"]
    assert first["tensor"] == "model.layers.1.input_layernorm"
    assert "stored weight is (w +1)" in first["diagnosis"]


def test_the_heat_map_has_the_tensors_of_every_kind_of_layer(saved, tmp_path, dump, verify):
    plumbline.export(saved("qwen3_moe"), PROMPTS, dump)
    verify(saved("qwen3_moe"), "--out", tmp_path)
    page = (tmp_path / "verify.html").read_text()
    assert "model.layers.0.mlp.gated, step 0" in page
    assert "model.layers.1.mlp.router_choices, step 0" in page


def test_a_recording_of_a_multimodal_model_needs_no_name_map(saved, dump, verify):
    plumbline.export(saved("gemma3_multimodal"), PROMPTS, dump)
    with h5py.File(dump, "r+") as file:
        step = file["steps/0"]
        for name in [key for key in step if key.startswith("model.")]:
            step.move(name, name.replace("model.", "model.language_model.", 1))
    outcome = verify(saved("gemma3_multimodal"))
    assert (outcome.returncode, outcome.json["unknown_tensors"]) == (0, [])


@pytest.mark.parametrize(
    ("name", "says"),
    [("gemma3_multimodal", "has no pixel_values"), ("gemma4_moe", "towers are not supported")],
)
def test_image_tokens_without_images_are_refused(saved, dump, verify, name, says):
    model, image = saved(name), tiny_models.VOCAB - 1
    with pytest.raises(plumbline.InputError, match="vision or audio tower"):
        plumbline.export(model, [[3, image]], dump)
    plumbline.export(model, PROMPTS, dump)
    with h5py.File(dump, "r+") as file:
        file["steps/0/input_ids"][0, 2] = image
    outcome = verify(model)
    assert outcome.returncode == 2
    assert says in outcome.stderr


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"quant_method": "bitsandbytes"}, "'bitsandbytes'"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, "'modelopt NVFP4'"),
        ({"quant_method": "mxfp4"}, "'mxfp4'"),  # read for gpt-oss's experts alone
    ],
)
def test_quantised_weights_are_refused_by_name(saved, tmp_path, dump, verify, settings, named):
    plumbline.export(saved("qwen3"), PROMPTS, dump)
    config = shutil.copytree(saved("qwen3"), tmp_path / "model") / "config.json"
    config.write_text(
        json.dumps(json.loads(config.read_text()) | {"quantization_config": settings})
    )
    outcome = verify(config.parent)
    assert outcome.returncode == 2
    assert f"the quantisation {named} is not read" in outcome.stderr


@pytest.mark.parametrize("name", tiny_models.FAMILIES)
def test_decoder_layer_runs_each_kind_of_layer(saved, build, command, name):
    model = ["--suite", "decoder_layer", "--model", saved(name)]
    shapes = [
        "--set",
        "q_len=1,9",
        "--set",
        "kv_len=20",
        "--backend",
        "cpu",
        "--filter",
        "hidden:(64|72)/",
    ]
    outcome = command("check", *model, *shapes, program=[build / "bin/bench"])
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    layers = [case["params"] for case in outcome.json["cases"] if "kv_len" in case["params"]]
    config = command("list", "--model", saved(name), program=[build / "bin/bench"]).json["model"]
    assert {
        (layer["window"], layer["head_dim"], layer["experts"]) for layer in config["layers"]
    } <= {
        (layer.get("window", 0), layer["head_dim"], layer.get("experts", 0))
        for layer in layers
        if layer.get("family", "llama") == config["family"]
    }


def test_diff_tells_a_near_tie_from_a_wrong_choice(saved, build, command, tmp_path, dump):
    def diff():
        return command("diff", tmp_path / "exact.h5", dump, program=[build / "bin/bench"])

    prompts = [list(range(3, 90)), list(range(90, 3, -1))]
    plumbline.export(saved("qwen3_moe"), prompts, tmp_path / "exact.h5")
    plumbline.export(saved("qwen3_moe"), prompts, dump, dtype="bfloat16")
    with h5py.File(dump, "r+") as file:
        for name in ("choices", "weights"):
            listed = file[f"steps/0/model.layers.1.mlp.router_{name}"]
            listed[...] = listed[...][..., ::-1]
    outcome = diff()
    assert outcome.returncode == 0, outcome.stdout
    assert 0 < outcome.json["rerouted_tokens"] < 30

    with h5py.File(dump, "r+") as file:
        block = "steps/0/model.layers.1.mlp."
        file[block + "router_choices"][0, 5, 0] = file[block + "router_logits"][0, 5].argmin()
    outcome = diff()
    assert outcome.returncode == 1
    assert "router_choices, step 0: token 5 goes to other experts" in outcome.stdout
