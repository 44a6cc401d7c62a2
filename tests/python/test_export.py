import collections
import os
import shutil
import signal
import subprocess
import sys

import h5py
import numpy as np
import pytest
import safetensors.numpy
import torch
from transformers import AutoModelForCausalLM, DynamicCache
from transformers.models.llama import modeling_llama

import plumbline
from plumbline.__main__ import main
from plumbline._families.blocks.export_command import run_export


@pytest.fixture(scope="module")
def folder(root):
    return root / "data/fixtures/llama-6x2"


@pytest.fixture
def model(folder):
    return AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")


def joined(path, name):
    with h5py.File(path) as dump:
        steps = dump["steps"]
        return np.concatenate([steps[str(n)][name] for n in range(len(steps))], axis=1)


def test_chunks_padding_and_decoding_agree_with_one_plain_call(model, tmp_path):
    out = tmp_path / "dump.h5"
    plumbline.export(model, [[5, 6, 7, 8, 9], [3, 4]], out, prefill_chunk=2, decode_steps=2)
    assert joined(out, "attention_mask").tolist() == [[1] * 7, [0, 0, 0, 1, 1, 1, 1]]
    assert joined(out, "position_ids")[1, 3:].tolist() == [0, 1, 2, 3]
    ids = torch.tensor(joined(out, "input_ids")[1:, 3:])
    logits = model(ids).logits.detach()
    assert ids[0].tolist() == [3, 4, *logits[0, 1:3].argmax(-1).tolist()]
    np.testing.assert_allclose(joined(out, "lm_head")[1:, 3:], logits, atol=1e-4)


def test_the_command_reproduces_a_fixture(folder, tmp_path, capsys):
    fixture, out = folder / "fp32.h5", tmp_path / "dump.h5"
    long, short = joined(fixture, "input_ids")[:, :13].tolist()
    arguments = ["--tokens", str(long), "--tokens", " ".join(map(str, short[5:]))]
    arguments += ["--prefill-chunk", "8", "--decode-steps", "2"]
    assert run_export(["--model", str(folder), "--out", str(out), *arguments]) == 0
    assert f"bench verify --model {folder} --dump {out}" in capsys.readouterr().out
    with h5py.File(fixture) as old, h5py.File(out) as new:
        names = set(old["steps/0"])
        assert names == set(new["steps/0"])
    for name in names:
        np.testing.assert_allclose(joined(out, name)[0], joined(fixture, name)[0], atol=1e-4)


def test_a_failure_leaves_the_old_file_and_the_model_as_they_were(model, tmp_path):
    out = tmp_path / "dump.h5"
    out.write_text("earlier")
    rope = modeling_llama.apply_rotary_pos_emb
    model.model.layers[1].self_attn.o_proj.forward = lambda x: 1 / 0
    with pytest.raises(ZeroDivisionError):
        plumbline.export(model, [[1, 2]], out)
    assert list(tmp_path.iterdir()) == [out] and out.read_text() == "earlier"
    assert modeling_llama.apply_rotary_pos_emb is rope
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompts": [[96]]}, "token 96 is outside the vocabulary"),
        ({"prompts": [[1], []]}, "at least one token"),
        ({"prompts": "text, with no tokenizer"}, "cannot load it|at least one token"),
        ({"dtype": "int8"}, "unknown dtype"),
        ({"device": "abacus"}, "abacus"),
        ({"decode_steps": 1 << 40}, "at most"),
        ({"prefill_chunk": 0}, "must be positive"),
        ({"model": "./absent"}, "no such folder"),
        ({"out": "absent/dump.h5"}, "cannot write there"),
    ],
)
def test_bad_input_is_named(folder, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(plumbline.InputError, match=message):
        plumbline.export(**{"model": folder, "prompts": [[1]], "out": "dump.h5"} | options)
    assert not list(tmp_path.iterdir())


def test_a_missing_weight_is_not_made_up(folder, tmp_path):
    shutil.copy(folder / "config.json", tmp_path)
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    del weights["model.norm.weight"]
    safetensors.numpy.save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(plumbline.InputError, match=r"no tensor 'model\.norm\.weight'"):
        plumbline.export(tmp_path, [[1]], tmp_path / "dump.h5")


def test_export_needs_no_compiled_module(command, root):
    model = root / "data/fixtures/llama-6x2"
    outcome = command("export", "--model", model, "--out", "y", package=root / "python")
    assert (outcome.returncode, "export needs --prompt" in outcome.stderr) == (2, True)
    outcome = command("list", package=root / "python")
    assert (outcome.returncode, "compiled module" in outcome.stderr) == (2, True)


def test_any_module_can_be_recorded(tmp_path):
    linear = torch.nn.Linear(4, 4)
    module = torch.nn.Sequential(linear, torch.nn.ReLU(inplace=True), linear).bfloat16()
    x = torch.randn(2, 3, 4, dtype=torch.bfloat16)
    with plumbline.record(module, tmp_path / "dump.h5", rounding="fused"):
        module(x)
        last = module(x[:, :1])
    with h5py.File(tmp_path / "dump.h5") as dump:
        assert (dump.attrs["dtype"], dump.attrs["rounding"]) == ("bfloat16", "fused")
        assert set(dump["steps/1"]) == {"input_ids", "position_ids", "0", "1", "0'", "output"}
        assert dump["steps/1/position_ids"][:].tolist() == [[3], [3]]
        assert dump["steps/0/0"][:].tolist() == linear(x).tolist()  # before the ReLU overwrote it
        assert dump["steps/1/output"][:].tolist() == last.tolist()


def test_the_recorder_keeps_a_models_own_paths(tmp_path):
    module = torch.nn.Linear(4, 4)
    for name in reversed(["model", "language_model", "mlp", "gate"]):
        module = torch.nn.Sequential(collections.OrderedDict({name: module}))
    with plumbline.record(module, tmp_path / "dump.h5", names=".*mlp.+"):
        module(torch.randn(2, 3, 4))
    with h5py.File(tmp_path / "dump.h5") as dump:
        assert set(dump["steps/0"]) == {
            "input_ids",
            "position_ids",
            "model.language_model.mlp.gate",
        }


@pytest.mark.parametrize("container", ["npy", "safetensors"])
def test_numpy_and_safetensors_write_dumps_that_verify(container, folder, tmp_path, command):
    with h5py.File(folder / "fp16.h5") as dump:
        arrays = {
            f"steps/{n}/{name}": a[:] for n, s in dump["steps"].items() for name, a in s.items()
        }
    if container == "npy":
        for name, array in arrays.items():
            (tmp_path / "dump" / name).parent.mkdir(parents=True, exist_ok=True)
            np.save(tmp_path / "dump" / f"{name}.npy", np.asfortranarray(array))
        attributes = '{"format": "plumbline-dump", "version": 1, "dtype": "float16"}'
        (tmp_path / "dump/dump.json").write_text(attributes)
    else:
        metadata = {"format": "plumbline-dump", "version": "1", "dtype": "float16"}
        safetensors.numpy.save_file(arrays, tmp_path / "dump", metadata)
    same = command("verify", "--model", folder, "--dump", folder / "fp16.h5")
    outcome = command("verify", "--model", folder, "--dump", "dump")
    assert outcome.returncode == 0, outcome.stderr
    assert outcome.json["tensors"] == same.json["tensors"]


def separate_prompts(model):
    model(torch.tensor([[3, 4, 5, 6]]))
    model(torch.tensor([[7, 8, 9]]))


def generation(model, **options):
    model.generate(torch.tensor([[3, 4, 5]]), max_new_tokens=3, do_sample=False, **options)


def embeddings(model):
    model(inputs_embeds=torch.randn(1, 4, model.config.hidden_size))


def own_decode_loop(model):
    cache = DynamicCache(config=model.config)
    model(torch.tensor([[3, 4, 5]]), None, None, cache)
    model(torch.tensor([[6]]), None, None, cache)


@pytest.mark.parametrize(
    ("calls", "mistake"),
    [
        (separate_prompts, "separate prompts in separate dumps"),
        (lambda model: generation(model, use_cache=False), "use_cache=True"),
        (embeddings, None),
        (generation, None),
        (own_decode_loop, None),
    ],
)
def test_a_right_model_is_not_blamed(model, folder, tmp_path, build, command, calls, mistake):
    with (
        torch.no_grad(),
        plumbline.record(model, tmp_path / "dump.h5", dtype="Float", rounding=["eager"]),
    ):
        calls(model)
    bench = [build / "bin/bench"]
    outcome = command("verify", "--model", folder, "--dump", "dump.h5", program=bench)
    if mistake:
        assert outcome.returncode == 2 and mistake in outcome.stderr
    else:
        assert outcome.returncode == 0 and outcome.json["coverage"]["share"] == 1
    assert command("diff", "dump.h5", "dump.h5", program=bench).returncode == 0


def test_sigterm_leaves_no_scratch(root, tmp_path):
    program = (
        "import pathlib, signal, plumbline._files as files\n"
        "with files.replacing(pathlib.Path('dump.h5')) as partial:\n"
        "    partial.write_text('half')\n"
        "    signal.raise_signal(signal.SIGTERM)\n"
    )
    env = os.environ | {"PYTHONPATH": str(root / "python")}
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=env)
    assert done.returncode == -signal.SIGTERM and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "line",
    [
        "export --model model --tokens 1 --out model/config.json",
        "export --model model --prompt-file text --out text",
        "export --model model --tokens 1 --out report.json",
        "generate --model model --prompt-file text --logits text",
        "cache-cost --model model --text-file report.json",
    ],
)
def test_python_commands_overwrite_no_input(tmp_path, monkeypatch, capfd, line):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model").mkdir()
    files = [tmp_path / name for name in ("model/config.json", "text", "report.json")]
    for file in files:
        file.write_text("mine")
    monkeypatch.setattr(sys, "argv", ["plumbline", *line.split(), "--json", "report.json"])
    assert main() == 2 and "would overwrite" in capfd.readouterr().err
    assert [file.read_text() for file in files] == ["mine"] * 3
