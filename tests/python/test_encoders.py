"""ViT, SigLIP and embedding models, against transformers."""

import json

import numpy as np
import pytest
import tiny_models
import torch
import torch.nn.functional as F
import transformers
from safetensors.torch import save_file

import plumbline

STACK = {
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
}
IMAGE = STACK | {"image_size": 20, "patch_size": 4}
TEXT = STACK | {
    "vocab_size": 96,
    "max_position_embeddings": 16,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
PIXELS = torch.randn(2, 3, 20, 20, generator=torch.Generator().manual_seed(0))
TEXTS = [list(range(3, 16)), [40, 41, 42, 43]]
IDS = torch.tensor([TEXTS[0], TEXTS[1] + [0] * 9])
MASK = (IDS > 0).long()


class Step(torch.nn.Module):
    """As the modules of sentence-transformers are called."""

    def __init__(self, function, **modules):
        super().__init__()
        self.function = function
        for name, module in modules.items():
            self.add_module(name, module)

    def forward(self, features):
        return features | self.function(self, features)


def pooled(mode):
    def pool(_, features):
        rows, mask = features["rows"], features["attention_mask"]
        mean = (rows * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        last = rows[range(len(rows)), mask.sum(1) - 1]
        return {"sentence_embedding": {"mean": mean, "cls": rows[:, 0], "lasttoken": last}[mode]}

    return Step(pool)


def head(function, **modules):
    return Step(
        lambda self, f: {"sentence_embedding": function(self, f["sentence_embedding"])}, **modules
    )


def sentence_model(folder, name, mode, **settings):
    kind, own = tiny_models.FAMILIES[name]
    config = transformers.AutoConfig.for_model(kind, **json.loads(json.dumps(own | settings)))
    body = transformers.AutoModel.from_config(config, attn_implementation="eager")
    dense = head(
        lambda self, x: self.linear(x).tanh(), linear=torch.nn.Linear(config.hidden_size, 40)
    )
    tiny_models.randomise(body)
    body.save_pretrained(folder)
    kinds = ["Transformer", "Pooling", "Dense", "Normalize"]
    files = {
        "modules.json": [
            {
                "name": str(i),
                "path": f"{i}_{kind}" if i else "",
                "type": f"sentence_transformers.models.{kind}",
            }
            for i, kind in enumerate(kinds)
        ],
        "1_Pooling/config.json": {
            "pooling_mode_mean_tokens": mode == "mean",
            "pooling_mode_lasttoken": mode == "lasttoken",
        },
        "2_Dense/config.json": {"out_features": 40},
    }
    for path, content in files.items():
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_text(json.dumps(content))
    save_file(dense.state_dict(), folder / "2_Dense/model.safetensors")
    first = Step(lambda self, features: {"rows": self.model(**features)[0]}, model=body)
    model = torch.nn.Sequential(first, pooled(mode), dense, head(lambda _, x: F.normalize(x)))
    return model, lambda: model({"input_ids": IDS, "attention_mask": MASK})["sentence_embedding"]


def tower(folder, kind, config, output, **inputs):
    model = kind._from_config(config, attn_implementation="eager").eval()
    tiny_models.randomise(model)
    model.save_pretrained(folder)
    return model, lambda: model(
        **{name: x.to(model.dtype) if x.is_floating_point() else x for name, x in inputs.items()}
    )[output]


T = transformers
MODELS = {
    "vit": lambda folder: tower(
        folder,
        T.ViTForImageClassification,
        T.ViTConfig(**IMAGE, num_labels=10),
        "logits",
        pixel_values=PIXELS,
    ),
    "vit_pooler": lambda folder: tower(
        folder,
        T.ViTModel,
        T.ViTConfig(**IMAGE, qkv_bias=False),
        "pooler_output",
        pixel_values=PIXELS,
    ),
    "siglip_vision": lambda folder: tower(
        folder,
        T.SiglipVisionModel,
        T.SiglipVisionConfig(**IMAGE),
        "pooler_output",
        pixel_values=PIXELS,
    ),
    "siglip_classifier": lambda folder: tower(
        folder,
        T.SiglipForImageClassification,
        T.SiglipConfig(vision_config=IMAGE, text_config=TEXT, num_labels=25),  # as many as patches
        "logits",
        pixel_values=PIXELS,
    ),
    "siglip_text": lambda folder: tower(
        folder, T.SiglipTextModel, T.SiglipTextConfig(**TEXT), "pooler_output", input_ids=IDS[:1]
    ),
    "qwen3": lambda folder: sentence_model(folder, "qwen3", "lasttoken"),
    "gemma3": lambda folder: sentence_model(
        folder, "gemma3", "mean", use_bidirectional_attention=True
    ),
}


@pytest.fixture
def folder(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "model"


@pytest.fixture
def verify(bench, folder, tmp_path):
    def run(model, call, *flags):
        with torch.no_grad(), plumbline.record(model, tmp_path / "dump.h5"):
            call()
        return bench("verify", "--model", folder, "--dump", "dump.h5", *flags)

    return run


@pytest.fixture
def embed(bench, folder, tmp_path):
    def run(texts=(), pixels=PIXELS, code=0):
        np.savez(tmp_path / "images.npz", pixel_values=pixels)
        flags = [f"--tokens={','.join(map(str, text))}" for text in texts] or [
            "--pixels=images.npz"
        ]
        outcome = bench("embed", "--model", folder, *flags, "--seconds=0")
        assert outcome.returncode == code, outcome.stderr
        return (
            outcome.stderr
            if code
            else torch.tensor(outcome.json.get("logits") or outcome.json["embeddings"])
        )

    return run


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("name", MODELS)
def test_an_honest_recording_passes_in_full(folder, verify, name, dtype):
    model, call = MODELS[name](folder)
    frequencies = {key: value for key, value in model.named_buffers() if "inv_freq" in key}
    model.to(dtype)
    for key, value in frequencies.items():
        setattr(model.get_submodule(key.rpartition(".")[0]), key.rpartition(".")[2], value)
    outcome = verify(model, call, "--min-coverage=1", "--out=page")
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr


@pytest.mark.parametrize("name", MODELS)
def test_embed_gives_the_models_output(folder, embed, name):
    _, call = MODELS[name](folder)
    texts = {"siglip_text": TEXTS[:1], "qwen3": TEXTS, "gemma3": TEXTS}.get(name, ())
    torch.testing.assert_close(embed(texts), call().detach(), atol=1e-4, rtol=0)


def before(path, change):
    return lambda model: model.get_submodule(path).register_forward_pre_hook(
        lambda _, args: change(args[0])
    )


def rolled(path):
    def plant(model):
        table = model.get_parameter(path)
        table.data = table.data.roll(1, -2)

    return plant


def pooling(mode):
    return lambda model: model.__setitem__(1, pooled(mode))


def narrower_window(model):
    model[0].model.config.sliding_window -= 1


def last_token_to_the_head(model):
    rows = []
    model.vit.layernorm.register_forward_hook(lambda _, args, output: rows.append(output))
    before("classifier", lambda _: rows[-1][:, -1])(model)


FAULTS = [
    (
        "vit",
        before("vit.embeddings.patch_embeddings", lambda pixels: pixels.mT),
        "vit.embeddings.patch_embeddings",
    ),
    ("vit", rolled("vit.embeddings.position_embeddings"), "vit.embeddings"),
    ("vit", last_token_to_the_head, "classifier"),
    (
        "siglip_vision",
        before("embeddings.patch_embedding", lambda pixels: pixels.flip(1)),
        "vision_model.embeddings.patch_embedding",
    ),
    ("siglip_vision", before("head", lambda rows: rows[:, 1:]), "vision_model.head.attention"),
    ("siglip_text", rolled("embeddings.position_embedding.weight"), "text_model.embeddings"),
    ("qwen3", pooling("mean"), "1_Pooling"),
    ("gemma3", pooling("cls"), "1_Pooling"),
    ("gemma3", narrower_window, "model.layers.0.self_attn.sdpa"),
]


@pytest.mark.parametrize(
    ("name", "plant", "tensor"), FAULTS, ids=[f"{f[0]}-{f[2]}" for f in FAULTS]
)
def test_a_fault_is_located(folder, verify, name, plant, tensor):
    model, call = MODELS[name](folder)
    plant(model)
    outcome = verify(model, call, "--isolated-only")
    assert outcome.returncode == 1, outcome.stderr
    assert outcome.json["first"]["tensor"] == tensor


def test_both_towers_of_siglip(folder, verify, embed):
    config = T.SiglipConfig(vision_config=IMAGE, text_config=TEXT)
    model, call = tower(
        folder, T.SiglipModel, config, "image_embeds", pixel_values=PIXELS, input_ids=IDS[:1]
    )
    torch.testing.assert_close(F.normalize(embed()), call().detach(), atol=1e-4, rtol=0)
    assert embed(TEXTS[:1]).shape == (1, 48)
    outcome = verify(model, call, "--min-coverage=1")
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    model.text_model.encoder.layers[1].mlp.activation_fn = torch.nn.ReLU()
    first = verify(model, call).json["first"]
    assert (first["tensor"], first["causes"]) == (
        "text_model.encoder.layers.1.mlp.activation_fn",
        ["activation"],
    )


def test_timms_layout_gives_the_same_logits(folder, embed):
    config = T.ViTConfig(**IMAGE | {"intermediate_size": 192}, num_labels=10, layer_norm_eps=1e-6)
    model, call = tower(folder, T.ViTForImageClassification, config, "logits", pixel_values=PIXELS)
    spellings = {
        "vit.": "",
        "embeddings.position_embeddings": "pos_embed",
        "embeddings.patch_embeddings.projection": "patch_embed.proj",
        "embeddings.": "",
        "layers": "blocks",
        "layernorm_before": "norm1",
        "layernorm_after": "norm2",
        "layernorm": "norm",
        "attention": "attn",
        "o_proj": "proj",
        "classifier": "head",
    }
    weights = {}
    for name, weight in model.state_dict().items():
        for old, new in spellings.items():
            name = name.replace(old, new)
        weights[name] = weight
    for name in [name for name in weights if "q_proj" in name]:
        weights[name.replace("q_proj", "qkv")] = torch.cat(
            [weights.pop(name.replace("q_", f"{part}_")) for part in "qkv"]
        )
    save_file(weights, folder / "model.safetensors")
    sizes = {"embed_dim": 48, "depth": 2, "num_heads": 3, "patch_size": 4, "img_size": [20, 20]}
    settings = {"architecture": "vit_tiny_patch16_224", "model_args": sizes, "pretrained_cfg": {}}
    (folder / "config.json").write_text(json.dumps(settings))
    torch.testing.assert_close(embed(), call().detach(), atol=1e-4, rtol=0)
    (folder / "config.json").write_text(json.dumps(settings | {"architecture": "resnet18"}))
    assert "not 'resnet18'" in embed(code=2)


def test_what_does_not_fit_is_refused(folder, verify, embed, bench):
    model, call = MODELS["vit"](folder)
    assert "takes floats of [images, 3, 20, 20]" in embed(pixels=PIXELS[:, :, 1:], code=2)
    assert "image 0 is not finite" in embed(pixels=PIXELS / 0, code=2)
    assert "give --pixels" in embed(TEXTS, code=2)
    assert "record one call" in verify(model, lambda: (call(), call())).stderr
    assert "`bench embed` runs it" in bench("generate", "--model", folder, "--tokens=1").stderr
    MODELS["siglip_text"](folder)
    assert "from 1 to 16" in embed([range(17)], code=2)


def test_a_language_model_with_sentence_modules_still_generates(folder, embed, bench, tmp_path):
    _, call = MODELS["qwen3"](folder)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps(config | {"architectures": ["Qwen3ForCausalLM"]})
    )
    torch.testing.assert_close(embed(TEXTS), call().detach(), atol=1e-4, rtol=0)
    plumbline.export(folder, TEXTS, tmp_path / "dump.h5", decode_steps=1)
    assert bench("verify", "--model", folder, "--dump=dump.h5", "--min-coverage=1").returncode == 0
