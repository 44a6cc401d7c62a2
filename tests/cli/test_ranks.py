"""Tensor parallelism under mpirun, on shared memory."""

import json
import shutil
import subprocess

import pytest
from bench_helpers import BENCH, COMPILE, HERE, MPIRUN, ROOT, bench, cases, only

pytestmark = pytest.mark.skipif(
    not (BENCH.parents[1] / "lib/plumbline/mpi.so").exists(), reason="built without MPI"
)

FIXTURES = ROOT / "data/fixtures"
SIZES = "heads=6 kv_heads=2 head_dim=16 hidden=96 intermediate=100 q_len=3 kv_len=20 dtype=fp32"
LAYER = ["--suite", "decoder_layer", *(f"--set={size}" for size in SIZES.split())]


def on_ranks(count, *args, code=0, program=BENCH):
    command = [*MPIRUN, "-n", str(count), program, *args]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == code, done.stdout + done.stderr
    return done


def verify(dump):
    return ["verify", "--model", (FIXTURES / dump).parent, "--dump", FIXTURES / f"{dump}.h5"]


def faulty(folder, fault, calls=0):
    library = folder / "mine.so"
    defines = [f"-DFAULT={fault}", f"-DCALLS={calls}"]
    subprocess.run([*COMPILE, *defines, HERE / "ranks.c", "-o", library], check=True)
    return only(library, "mine")


@pytest.mark.parametrize(
    "count, dump, more, kernel",
    [
        (2, "llama-6x2/fp32", [], "mpi_all_gather+all_reduce_"),
        (3, "llama-6x2/fp32", ["--all-reduce", "model"], "mpi_all_reduce_fp32"),
        (3, "llama-6x2/fp16", ["--all-reduce", "model"], "mpi_all_reduce_fp16"),
        (2, "llama-28x4/bf16", ["--all-reduce", "model"], "mpi_all_reduce_bf16"),
        (3, "llama-28x4/bf16", [], "mpi_all_gather+all_reduce_"),
        (2, "llama-d64/bf16", ["--backend=cuda-emulated", "--cuda-arch=80"], "mpi_staged"),
    ],
)
def test_ranks_verify_a_dump_and_one_reports(tmp_path, count, dump, more, kernel):
    done = on_ranks(count, *verify(dump), *more, "--json", tmp_path / "v.json")
    result = json.loads((tmp_path / "v.json").read_text())
    assert done.stdout.count("PASS") == 1
    assert result["ranks"] == count and result["chained"]
    reduced = {t["tensor"].split(".")[-1] for t in result["tensors"] if kernel in (t["note"] or "")}
    assert reduced == {"o_proj", "down_proj"}


def test_a_dropped_all_reduce_is_located_and_named(tmp_path):
    plugin = faulty(tmp_path, "end = 2; first = 1")
    on_ranks(3, *verify("llama-6x2/fp32"), *plugin, "--json", tmp_path / "v.json", code=1)
    first = json.loads((tmp_path / "v.json").read_text())["first"]
    assert (first["tensor"], first["side"]) == ("model.layers.0.self_attn.o_proj", "backend")
    assert first["causes"] == ["all_reduce_dropped"]
    assert "rank 1 of 3" in first["diagnosis"] and first["note"].endswith("on rank 1")


@pytest.mark.parametrize(
    "fault, code, message",
    [
        ("raise(SIGKILL)", 137, "rank 1"),
        ('return "out of luck"', 1, "rank 1: back end mine errored on model.layers.0."),
        ("raise(SIGSTOP)", 1, "no word from the other ranks for 2 s"),
    ],
)
def test_a_dead_or_silent_rank_ends_the_run(tmp_path, fault, code, message):
    flags = [*faulty(tmp_path, fault, calls=2), "--json", tmp_path / "v.json"]
    flags += ["--timeout", "2"] if "STOP" in fault else []
    done = on_ranks(2, *verify("llama-6x2/fp32"), *flags, code=code)
    assert message in done.stdout + done.stderr
    assert not (tmp_path / "v.json").exists()


def test_bad_input_is_told_once():
    done = on_ranks(2, *verify("llama-6x2/absent"), code=2)
    assert done.stderr.count("absent.h5") == 1


def test_a_split_layer_is_timed_with_its_communication_apart(tmp_path):
    axes = ["--set=ranks=1,2,4", "--set=all_reduce=model", "--set=hidden=1024"]
    sizes = [arg for arg in LAYER if "hidden" not in arg]
    done = on_ranks(2, *sizes, *axes, "--seconds", "0.01", "--json", tmp_path / "r.json")
    whole, split, unsupported = cases(tmp_path / "r.json")
    assert done.stdout.count("communication") == 1
    assert "Ops of decoder_layer ranks 1 on cpu" in done.stdout
    assert whole["status"] == "passed" and whole["communication_s"] is None
    assert "mpirun -n 4" in unsupported["reason"]
    assert split["status"] == "passed" and split["device"].startswith("2 ranks of")
    assert split["roofline_fraction"] > 0 and split["flops"] == whole["flops"]
    reduces = {op["name"]: op["median_s"] for op in split["ops"] if "all_reduce" in op["kernel"]}
    assert list(reduces) == ["self_attn.o_proj.all_reduce", "mlp.down_proj.all_reduce"]
    assert split["communication_s"] == pytest.approx(sum(reduces.values()))
    total = sum(op["median_s"] for op in split["ops"])
    assert split["compute_s"] + split["communication_s"] == pytest.approx(total)


def test_a_wrong_split_layer_gets_no_time(tmp_path):
    flags = [*faulty(tmp_path, "first = 1"), "--json", tmp_path / "r.json"]
    on_ranks(2, *LAYER, "--set=ranks=2", *flags, code=1)
    (case,) = cases(tmp_path / "r.json")
    assert case["status"] == "wrong" and case.get("median_s") is None


def test_ranks_generate_what_one_process_does():
    generate = ["generate", "--model", FIXTURES / "llama-6x2", "--dtype=fp32", "--no-roof"]
    generate += ["--system-tokens=9,8", "--tokens=1,2,3", "--tokens=4", "--max-new-tokens=8"]
    generate += ["--ignore-eos", "--temperature=0.8"]
    alone = bench(*generate).stdout
    split = on_ranks(3, *generate).stdout
    assert split.splitlines()[:2] == alone.splitlines()[:2]
    assert split.count("rank 0 of 3") == 1
    refused = on_ranks(2, *generate, "--load-cache=any", code=2)
    assert refused.stderr.count("split among ranks") == 1


def test_bench_needs_mpi_only_to_split(tmp_path):
    linked = subprocess.run(["ldd", BENCH], capture_output=True, text=True, check=True).stdout
    assert "libmpi" not in linked and "libnccl" not in linked
    (tmp_path / "bin").mkdir()
    bare = shutil.copy(BENCH, tmp_path / "bin")
    done = on_ranks(2, *verify("llama-d64/bf16"), program=bare, code=2)
    assert "built without MPI" in done.stderr
    done = on_ranks(2, *verify("llama-d64/bf16"), "--unsplit", program=bare)
    assert done.stdout.count("PASS") == 2
    assert "mpirun -n 2" in bench(*LAYER, "--set=ranks=2", code=2).stderr
