import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
EXAMPLE = (ROOT / "examples/cuda_plugin/rmsnorm.cu").read_text()
CASES = ["--suite", "rmsnorm", "--set", "dtype=bf16", "--set", "variant=plain", "--shard", "1/3"]


@pytest.fixture
def check(bench):
    return lambda file, *flags: bench(
        "check", *CASES, "--plugin", file, "--backend", "example-cuda", *flags
    )


@pytest.fixture
def nvcc(build, tmp_path):
    compiler = re.search("CMAKE_CUDA_COMPILER:\\w+=(.+)", (build / "CMakeCache.txt").read_text())[1]

    def run(name, source, *flags):
        (tmp_path / f"{name}.cu").write_text(source)
        options = ["-std=c++20", "-shared", "-Xcompiler=-fPIC", f"-I{build}/include", *flags]
        subprocess.run(
            [compiler, f"{name}.cu", *options, "-o", f"lib{name}.so"], cwd=tmp_path, check=True
        )
        return tmp_path / f"lib{name}.so"

    return run


def test_a_source_file_is_compiled_and_counted(bench, tmp_path):
    (tmp_path / "my kernel.cu").write_text("\ufeff" + EXAMPLE.replace("\n", "\r\n"))
    plugin = ["--plugin", "my kernel.cu", "--emulate", "--cuda-arch", "80"]
    done = bench("--suite", "rmsnorm", "--set", "dtype=bf16", "--set", "tokens=8", *plugin)
    assert done.returncode == 0, done.stderr
    case = next(each for each in done.json["cases"] if each["backend"] == "example-cuda")
    assert (case["status"], case["device"], case["median_s"]) == ("passed", "emulated sm_80", None)
    # It reads x twice, and the weight for each row.
    assert case["counts"][0]["global_bytes"] == 4 * 8 * 4096 * 2
    assert "over least" in done.stdout


def test_a_fault_names_its_line_and_the_replay_repeats_it(check, bench, tmp_path):
    (tmp_path / "mine.cu").write_text(
        EXAMPLE.replace("i < width; i += kWarp", "i <= width; i += kWarp", 1)
    )
    line = EXAMPLE[: EXAMPLE.index("const float value")].count("\n") + 1
    done = check("mine.cu", "--emulate")
    assert done.returncode == 1 and f"mine.cu:{line}: global memory overrun" in done.stdout
    again = bench(*re.search("replay: bench (.+)", done.stdout)[1].split())
    assert again.returncode == 1 and f"mine.cu:{line}:" in again.stdout


def test_a_built_plugin_whose_kernels_are_in_another_library(check, nvcc):
    kernels = EXAMPLE.replace("const PlumblinePlugin* plumbline_plugin()", "const void* kernels()")
    nvcc("kernels", kernels, "-arch=sm_80", "-Xlinker=-soname=libkernels.so")
    front = (
        'const void* kernels();\nextern "C" const void* plumbline_plugin() { return kernels(); }'
    )
    plugin = nvcc("front", front, "-cudart=none", "-L.", "-lkernels")
    subprocess.run(["patchelf", "--set-rpath", "$ORIGIN", plugin], check=True)
    assert check(plugin, "--emulate").returncode == 0


def test_what_cannot_run_gets_its_reason(check, nvcc, tmp_path, monkeypatch):
    def reason(*arguments):
        done = check(*arguments)
        assert done.returncode == 2
        return done.stdout + done.stderr

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    (tmp_path / "broken.cu").write_text("int broken = undeclared;")
    assert 'broken.cu(1): error: identifier "undeclared"' in reason("broken.cu", "--emulate")
    timing = EXAMPLE.replace("cudaGetLastError()", "cudaGraphLaunch(nullptr, nullptr)")
    library = nvcc("hopper", timing, "-gencode=arch=compute_90a,code=compute_90a")
    assert "it calls cudaGraphLaunch, which is not emulated" in reason(library, "--emulate")
    assert "no PTX for the emulated sm_80" in reason(library, "--emulate", "--cuda-arch", "80")
    assert "no GPU can be used" in reason(library) and "--emulate" in reason(library)
    subprocess.run(["strip", library], check=True)
    assert "its symbols are stripped" in reason(library, "--emulate")
    library.write_bytes(library.read_bytes()[:5000])
    assert "truncated" in reason(library, "--emulate")
    monkeypatch.setenv("CUDACXX", "/no/nvcc")
    assert "cannot run /no/nvcc" in reason("broken.cu", "--emulate")


def test_the_cuda_baseline_plugin_runs_the_gpus_own_host_code(bench, build):
    plugin = build / "lib/plumbline/cuda-plugin.so"
    if not plugin.exists():
        pytest.skip("built without the CUDA Toolkit")
    cases = ["--suite", "flash_sdpa", "--suite", "sdpa_backward", "--shard", "1/47"]
    done = bench("check", *cases, "--plugin", plugin, "--backend", "cuda-plugin", "--emulate")
    assert done.returncode == 0, done.stdout
    assert any("wgmma" in (case["kernel"] or "") for case in done.json["cases"])


def test_cutlass_gemm_for_ampere(bench, monkeypatch):
    """scripts/check-emulator has Hopper's, which takes a minute to compile."""
    (headers,) = ROOT.glob("build-cuda-tools/lib/*/site-packages/cutlass_library/source/include")
    monkeypatch.setenv("NVCC_APPEND_FLAGS", f'-I"{headers}"')
    source = ROOT / "tests/kernels/emulator/libraries/cutlass_sm80.cu"
    sizes = ["--set", "tokens=150", "--set", "hidden=520", "--set", "features=264"]
    cases = ["--suite", "linear", "--set", "dtype=fp16", "--set", "weights=dense", *sizes]
    done = bench(
        *cases, "--plugin", source, "--backend", "cutlass", "--emulate", "--cuda-arch", "80"
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.json["cases"][0]["counts"][0]["tensor_flops"] >= 2 * 150 * 520 * 264
