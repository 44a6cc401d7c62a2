"""The documented examples, as typed, and others, on trained models (620 MB of downloads)."""

import os
import re
import subprocess
import sys

import h5py
import hf_bugs
import pytest
import torch
import transformers
from safetensors.torch import save_file

import plumbline

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def example(root, build, tmp_path_factory):
    """Runs the first example of docs/verify.md, and gives its folder."""
    folder = tmp_path_factory.mktemp("example")
    script = re.search(r"```sh\n(.*?)```", (root / "docs/verify.md").read_text(), re.S)[1]
    assert MODEL in script and "--decode-steps 8" in script
    path = [build / "bin", os.path.dirname(sys.executable), os.environ["PATH"]]
    paths = {"PATH": ":".join(map(str, path)), "PYTHONPATH": str(build / "python")}
    done = subprocess.run(
        ["sh", "-ec", script], cwd=folder, env=os.environ | paths, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return folder


def test_a_steps_verdict_does_not_depend_on_later_steps(example, command, tmp_path):
    def errors(dump):
        tensors = command("verify", "--model", MODEL, "--dump", dump).json["tensors"]
        return {
            (each["tensor"], each["side"], each["basis"]): each["error_over_budget"]
            for each in tensors
            if each["step"] == 0
        }

    with h5py.File(example / "dump.h5") as whole, h5py.File(tmp_path / "first.h5", "w") as first:
        first.attrs.update(whole.attrs)
        whole.copy("steps/0", first, "steps/0")
    of_all = errors(example / "dump.h5")
    assert max(of_all.values()) < 0.9
    assert errors(tmp_path / "first.h5") == pytest.approx(of_all, rel=1e-3)


def test_the_readmes_wrong_theta_is_found(root, command, tmp_path):
    hf_bugs.export_with_bug(MODEL, "bfloat16", 17, "rope_theta", tmp_path / "dump.h5")
    done = command("verify", "--model", MODEL, "--dump", tmp_path / "dump.h5", "--isolated-only")
    assert done.returncode == 1
    shown = re.findall(r"^ *(FAIL: .*|diagnosis: .*)$", (root / "README.md").read_text(), re.M)
    assert len(shown) == 2 and all(line in done.stdout for line in shown), done.stdout


def test_a_hub_name_that_is_not_in_the_cache_is_downloaded(command, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    done = command("generate", "--model", MODEL, "--prompt", "A plumb line", "--max-new-tokens", 2)
    assert done.returncode == 0, done.stderr


def test_a_trained_vit_on_a_smooth_image(bench, tmp_path):
    name = "google/vit-base-patch16-224"
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    ramp = torch.linspace(0.2, 1, 224)
    pixels = (ramp[:, None] * ramp).expand(1, 3, -1, -1).contiguous()
    with torch.no_grad(), plumbline.record(model, tmp_path / "dump.h5"):
        logits = model(pixels).logits
    done = bench("verify", "--model", name, "--dump=dump.h5", "--isolated-only", "--min-coverage=1")
    assert done.returncode == 0, done.stdout + done.stderr
    save_file({"pixel_values": pixels}, tmp_path / "image")
    ours = bench("embed", "--model", name, "--pixels=image", "--seconds=0.1")
    torch.testing.assert_close(torch.tensor(ours.json["logits"]), logits, atol=1e-3, rtol=0)
    assert ours.stdout.startswith(f"class {logits.argmax()} of 1000")
    assert ours.json["pass"]["roofline_fraction"] > 0
