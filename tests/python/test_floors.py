"""The oldest versions that the package declares. scripts/check-floors runs this file with them."""

import pytest
import tiny_models
import tomllib
import transformers

import plumbline
from plumbline._errors import FLOORS


def test_the_floors_that_are_checked_are_those_declared(root):
    project = tomllib.loads((root / "pyproject.toml").read_text())["project"]
    checked = [f"{name}>={major}.{minor}" for name, (major, minor) in FLOORS.items()]
    assert project["optional-dependencies"]["torch"] == [
        each.replace("PIL", "pillow") for each in checked
    ]


def test_an_older_transformers_is_refused(root, tmp_path, monkeypatch):
    model = transformers.AutoModelForCausalLM.from_pretrained(root / "data/fixtures/llama-6x2")
    monkeypatch.setattr("transformers.__version__", "5.5.4")
    with pytest.raises(plumbline.InputError, match=r"transformers 5\.6 or later, not 5\.5\.4"):
        plumbline.export(model, [[1]], tmp_path / "dump.h5")
    with pytest.raises(plumbline.InputError, match="or later"), plumbline.record(model, "dump.h5"):
        pass


@pytest.mark.parametrize("name", tiny_models.FAMILIES)
def test_an_honest_export_passes(build, command, tmp_path, name):
    if tiny_models.FAMILIES[name][0] not in transformers.CONFIG_MAPPING:
        pytest.skip("this transformers does not have the family yet")
    model = tiny_models.save(name, tmp_path / "model")
    if name == "deepseek_v3":  # stored as it is published: versions differ on an fp32 router
        loaded = transformers.AutoModelForCausalLM.from_pretrained(model)
        loaded.bfloat16().save_pretrained(model)
    plumbline.export(
        model, [range(3, 13), [30, 31]], tmp_path / "dump.h5", dtype="bf16", decode_steps=1
    )
    # An older transformers convolves inline, where no hook sees the result.
    coverage = 0.97 if name.startswith(("qwen3_next", "qwen3_5")) else 1
    flags = ["--model", model, "--dump", "dump.h5", "--isolated-only", "--min-coverage", coverage]
    outcome = command("verify", *flags, program=[build / "bin/bench"])
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
