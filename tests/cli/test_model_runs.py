"""A kernel that misbehaves inside a whole model."""

import os
import shutil
import signal

import pytest
from bench_helpers import MODEL, bench, only, start_bench, toy, wait_until
from dump_helpers import verify

FLAWS = [("raise(SIGSEGV)", "crashed"), ("_exit(0)", "exited with code 0"), ("pause()", "hung")]


@pytest.fixture
def dump(tmp_path):
    return shutil.copyfile(MODEL / "fp32.h5", tmp_path / "dump.h5")


def timeout_for(flaw):
    return ["--timeout", "2"] if flaw == "pause()" else []


@pytest.mark.parametrize(("flaw", "reason"), FLAWS)
def test_verify_outlives_a_kernel_and_judges_the_rest(tmp_path, dump, flaw, reason):
    # Each add runs once in each of the four steps, so this is the third add.
    bad = toy(tmp_path, FLAW=f"if (calls == 9) {flaw}")
    done = verify(dump, *only(bad), "--backend", "cpu", *timeout_for(flaw), code=1)
    first = done.json["first"]
    assert (first["status"], first["backend"], first["layer"]) == ("errored", "toy", 1)
    assert reason in first["note"] and "the dump itself passes" in done.stdout
    others = {tensor["status"] for tensor in done.json["tensors"] if tensor["backend"] != "toy"}
    assert others == {"passed"}


@pytest.mark.parametrize(("flaw", "reason"), FLAWS)
def test_generate_and_cache_cost_fail_with_a_kernel(tmp_path, flaw, reason):
    flags = ["--model", MODEL, "--tokens", "1,2", "--dtype", "float32", *timeout_for(flaw)]
    for command in ("generate", "cache-cost"):
        assert reason in bench(command, *flags, *only(toy(tmp_path, FLAW=flaw)), code=1).stderr


def test_sigterm_ends_the_worker_and_leaves_no_file(tmp_path, dump):
    stalled, out = tmp_path / "stalled", tmp_path / "out"
    stalls = toy(tmp_path, FLAW=f'fclose(fopen("{stalled}", "w")), pause()')
    job = start_bench("verify", "--model", MODEL, "--dump", dump, *only(stalls), "--out", out)
    wait_until(stalled.exists)
    job.terminate()
    job.communicate()  # the worker holds these pipes
    assert job.returncode == -signal.SIGTERM and os.listdir(out) == []


def test_no_nan_has_a_sign(tmp_path, dump):
    bad = toy(tmp_path, FLAW='out[0] = -__builtin_nanf("")')
    done = verify(dump, *only(bad), "--out", tmp_path, code=1)
    assert ": nan, expected" in done.stdout
    assert "-nan" not in done.stdout + (tmp_path / "verify.html").read_text()
    suite = [
        "--suite",
        "decoder_layer",
        "--model",
        MODEL,
        "--set",
        "dtype=fp32",
        "--set",
        "q_len=1",
    ]
    assert "-nan" not in bench(*suite, "--set", "kv_len=8", *only(bad), code=1).stdout
