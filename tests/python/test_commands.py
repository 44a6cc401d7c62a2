"""Plugins and peers from the command line, each in a worker process."""

import re

import pytest

SMALL_LAYER = ["--suite", "decoder_layer", "--seconds", 0.001]
for setting in [
    "heads=6",
    "kv_heads=2",
    "head_dim=16",
    "hidden=96",
    "intermediate=64",
    "q_len=4",
    "kv_len=24",
]:
    SMALL_LAYER += ["--set", setting]


@pytest.fixture
def add_suite(tmp_path):
    (tmp_path / "add.toml").write_text(
        'version = 1\nworkload = "add"\n[axes]\ndtype = "fp32"\ntokens = 16\nhidden = 4096'
    )
    return ["--suite", "add.toml", "--seconds", 0.001]


def test_the_run_outlives_a_crash_and_a_hang(bench, build, add_suite):
    plugin = ["--plugin", build / "tests/libcheats.so", *add_suite]
    outcome = bench(*plugin, "--backend", "crashes,fails,replays,honest")
    cases = {case["backend"]: case for case in outcome.json["cases"]}
    assert outcome.returncode == 1
    assert [case["status"] for case in cases.values()] == ["errored", "errored", "wrong", "passed"]
    assert "crashed" in cases["crashes"]["reason"] and "coffee" in cases["fails"]["reason"]

    (case,) = bench(*plugin, "--backend", "hangs", "--timeout", 2).json["cases"]
    assert case["status"] == "errored" and "hung" in case["reason"]


def test_a_wrong_peer_is_timed_and_fails_nothing(bench, build, add_suite):
    outcome = bench("--plugin", build / "tests/libcheats.so", *add_suite, "--backend", "wrong-peer")
    (case,) = outcome.json["cases"]
    assert (outcome.returncode, case["status"], case["median_s"] > 0) == (0, "wrong", True)


def test_one_c_kernel_runs_inside_a_layer_and_a_model(bench, build, root):
    plugin = ["--plugin", build / "tests/libexample.so", "--backend", "example"]
    outcome = bench(*plugin, *SMALL_LAYER, "--set", "dtype=fp32")
    assert outcome.returncode == 0, outcome.stdout
    assert "example:rmsnorm" in outcome.stdout and "cpu:" in outcome.stdout

    model = root / "data/fixtures/llama-6x2"
    outcome = bench("verify", *plugin, "--model", model, "--dump", model / "fp32.h5")
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    assert "example:rmsnorm" in outcome.stdout


def test_the_python_example_and_torch_share_a_table(command, root):
    sets = [f"--set={axis}" for axis in ("dtype=bf16", "tokens=16", "variant=plain")]
    plugin = ["--plugin", root / "examples/python_kernel/rmsnorm.py"]
    backends = ["--backend", "cpu,torch,example-python", "--threads", 1]
    outcome = command("--suite", "rmsnorm", *sets, *plugin, *backends, "--seconds", 0.001)
    assert outcome.returncode == 0, outcome.stderr
    assert [case["status"] for case in outcome.json["cases"]] == ["passed"] * 3
    assert outcome.json["context"]["threads"] == 1
    assert len(re.findall(r"\(\d.*-.*\d\) than cpu", outcome.stdout)) == 2


def test_the_tutorial_finds_its_bug_and_its_fix_passes(command, root, tmp_path):
    source = (root / "examples/tutorial/my_attention.py").read_text()
    old, new = re.search(r"^-(.*)\n\+(.*)$", (root / "docs/tutorial.md").read_text(), re.M).groups()
    model = root / "data/fixtures/llama-6x2"
    verify = ["verify", "--plugin", "my_attention.py", "--backend", "mine"]
    verify += ["--model", model, "--dump", model / "bf16.h5"]

    (tmp_path / "my_attention.py").write_text(source)
    outcome = command(*verify)
    assert outcome.returncode == 1, outcome.stderr
    first = outcome.json["first"]
    assert (first["step"], first["side"], first["causes"][0]) == (1, "backend", "causal_mask")

    (tmp_path / "my_attention.py").write_text(source.replace(old, new))
    outcome = command(*verify)
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
