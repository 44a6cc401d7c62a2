"""Checkpoints that transformers loads give its tokens, and what is left unread is named."""

import json
import os
import shutil

import pytest
import safetensors.torch
import tiny_models
import torch
import transformers

import plumbline
from plumbline._hub import with_models_fetched

PROMPT = [5, 6, 7]
EMBEDDING = "model.embed_tokens.weight"


@pytest.fixture(scope="module")
def tied(tmp_path_factory):
    return tiny_models.save("qwen3", tmp_path_factory.mktemp("tied"))


@pytest.fixture
def folder(tied, tmp_path):
    return shutil.copytree(tied, tmp_path / "model")


@pytest.fixture
def generate(build, command):
    def run(model):
        flags = ["--model", model, "--tokens", str(PROMPT), "--max-new-tokens", 6, "--no-roof"]
        outcome = command("generate", *flags, program=[build / "bin/bench"])
        assert outcome.returncode == 0, outcome.stderr
        return outcome.json["sequences"][0]["tokens"], outcome.stderr

    return run


def update(file, **keys):
    file.write_text(json.dumps(json.loads(file.read_text()) | keys))


def rewrite(folder, change):
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    changed = {name: tensor.clone() for name, tensor in change(weights).items()}
    safetensors.torch.save_file(changed, folder / "model.safetensors", {"format": "pt"})


def another_head(folder):
    rewrite(folder, lambda w: w | {"lm_head.weight": w[EMBEDDING].roll(1, 0)})
    return "using the stored head"


def a_copy_as_head(folder):
    rewrite(folder, lambda w: w | {"lm_head.weight": w[EMBEDDING]})


def only_the_head(folder):
    rewrite(folder, lambda w: {n.replace(EMBEDDING, "lm_head.weight"): t for n, t in w.items()})


def no_prefix(folder):
    rewrite(folder, lambda w: {name.removeprefix("model."): t for name, t in w.items()})


def an_index_with_an_absent_head(folder):
    shard = (folder / "model.safetensors").rename(folder / "model-1.safetensors")
    names = dict.fromkeys([*safetensors.torch.load_file(shard), "lm_head.weight"], shard.name)
    index = {"metadata": {}, "weight_map": names}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def null_quantisation(folder):
    update(folder / "config.json", quantization_config=None)


def weights_by_another_name(folder):
    shutil.copy(folder / "model.safetensors", folder / "tuned.safetensors")
    rewrite(folder, lambda w: {name: -tensor for name, tensor in w.items()})
    update(folder / "config.json", transformers_weights="tuned.safetensors")
    return "tuned.safetensors, as transformers_weights says"


def fewer_layers_than_stored(folder):
    update(folder / "config.json", num_hidden_layers=1, layer_types=["full_attention"])
    return "no use for 11 stored tensors: model.layers.1.input_layernorm.weight"


@pytest.mark.parametrize(
    "change",
    [
        another_head,
        a_copy_as_head,
        only_the_head,
        no_prefix,
        an_index_with_an_absent_head,
        null_quantisation,
        weights_by_another_name,
        fewer_layers_than_stored,
    ],
)
def test_a_checkpoint_is_read_as_transformers_reads_it(folder, generate, build, command, change):
    note = change(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    expected = model.generate(torch.tensor([PROMPT]), max_new_tokens=6, do_sample=False)
    tokens, said = generate(folder)
    assert PROMPT + tokens == expected[0].tolist()
    assert note in said if note else said == ""

    plumbline.export(folder, [PROMPT], folder / "dump.h5")
    flags = ["--model", folder, "--dump", folder / "dump.h5"]
    assert command("verify", *flags, program=[build / "bin/bench"]).returncode == 0


def test_every_ignored_generation_setting_is_named(folder, generate):
    ignored = {"length_penalty": 2, "max_length": 9, "watermarking_config": {}, "my_own": 1}
    update(folder / "generation_config.json", num_beams=1, top_k=5, use_cache=True, **ignored)
    assert f"ignoring the model's {', '.join(sorted(ignored))}, so" in generate(folder)[1]


def test_a_hub_name_is_found_in_the_cache(tied, generate, build, command, tmp_path, monkeypatch):
    repository = tmp_path / "hub/models--someone--tiny"
    snapshot = shutil.copytree(tied, repository / "snapshots" / ("a" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(snapshot.name)
    monkeypatch.setitem(os.environ, "HF_HUB_CACHE", str(repository.parent))
    assert generate("someone/tiny") == generate(tied)
    absent = command("list", "--model", "someone/other", program=[build / "bin/bench"])
    assert absent.returncode == 2 and "hf download someone/other" in absent.stderr


def test_python_downloads_a_hub_name_for_bench(monkeypatch):
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download", lambda name, file: f"/cache/{name}/{file}"
    )
    arguments = ["generate", "--model", "a/b", "--assistant=a/c", "--json", "a/d"]
    fetched = ["generate", "--model", "/cache/a/b", "--assistant=/cache/a/c", "--json", "a/d"]
    assert with_models_fetched(arguments) == fetched
