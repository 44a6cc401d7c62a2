"""`bench generate` in less memory than the model takes, and with its cache in files."""

import re
import resource
import signal
import subprocess

import pytest
import tiny_models
from safetensors.torch import load_file

MIB = 1 << 20
WIDE = {"hidden_size": 512, "num_attention_heads": 8, "head_dim": 64}
MODELS = {
    "llama": WIDE | {"num_hidden_layers": 20, "intermediate_size": 2048},
    # Its experts are stored one by one, and go through a scratch file.
    "qwen3_moe": WIDE
    | {
        "num_hidden_layers": 10,
        "num_experts": 32,
        "moe_intermediate_size": 128,
        "mlp_only_layers": [],
    },
}


@pytest.fixture
def generate(bench):
    def run(model, *flags, code=0):
        outcome = bench(
            "generate",
            "--model",
            model,
            "--tokens=3,4,5,6,7,8,9",
            "--max-new-tokens=6",
            "--ignore-eos",
            "--no-roof",
            "--backend=cpu",
            *flags,
        )
        assert outcome.returncode == code, outcome.stderr
        return outcome

    return run


@pytest.mark.parametrize("name", MODELS)
def test_a_model_of_three_times_the_budget(name, generate, tmp_path):
    folder = tiny_models.save(name, tmp_path / "model", **MODELS[name])
    budget = (folder / "model.safetensors").stat().st_size // 3
    free = generate(folder, "--logits=free")
    held = generate(folder, "--logits=held", f"--memory-budget={budget}", "--offload-dir=.")
    assert (tmp_path / "held").read_bytes() == (tmp_path / "free").read_bytes()
    assert held.json["peak_memory_bytes"] <= budget < free.json["peak_memory_bytes"]
    assert not list(tmp_path.glob("plumbline-*"))

    refused = generate(folder, "--memory-budget=20MiB", code=2).stderr
    least = int(re.search(r"is 20 MiB, and this run needs (\d+)", refused)[1]) + 2
    assert generate(folder, f"--memory-budget={least}MiB").json["peak_memory_bytes"] <= least * MIB


def test_a_disk_without_room_is_named(build, root, tmp_path):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, MIB))

    flags = [
        "--model",
        root / "data/fixtures/llama-6x2",
        "--tokens=1",
        "--max-new-tokens=100000",
        "--offload-dir",
        tmp_path,
    ]
    done = subprocess.run(
        [build / "bin/bench", "generate", *flags],
        preexec_fn=limit,
        restore_signals=False,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2
    assert f"{tmp_path}: no room for a scratch file" in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "flags",
    [["--kv-cache=int8", "--rotate-cache"], ["--kv-cache=fp8"], ["--rotate-cache"]],
    ids=str,
)
def test_a_quantised_cache_is_saved_and_loaded(generate, tmp_path, flags):
    folder = tiny_models.save("qwen2", tmp_path / "model")
    flags = [*flags, "--tokens=1,2"]
    generate(
        folder, *flags, "--system-tokens=9,8,7,6,5,4,3,2", "--save-cache=cache", "--logits=saving"
    )
    generate(folder, *flags, "--load-cache=cache", "--offload-dir=.", "--logits=loading")
    assert (tmp_path / "loading").read_bytes() == (tmp_path / "saving").read_bytes()
    assert (load_file(tmp_path / "cache")["0.keys"].element_size() == 1) == ("kv-cache" in flags[0])
    assert "it was saved with --" in generate(folder, "--load-cache=cache", code=2).stderr
