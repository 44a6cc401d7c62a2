"""Runs the built bench, and makes toy plugins for it. Nothing here needs torch."""

import json
import os
import shlex
import subprocess
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BENCH = Path(os.environ.get("PLUMBLINE_BENCH", ROOT / "build/bin/bench")).resolve()
MODEL = ROOT / "data/fixtures/llama-6x2"
TOY_SUITE = ["--suite", HERE / "toy.toml", "--threads", "1"]
TOY_SWEEP = [*TOY_SUITE, "--seconds", "0.01"]
COMPILE = ["cc", "-O2", "-shared", "-fPIC", f"-I{ROOT / 'kernels/api'}"]
# Messages go through shared memory and loopback alone, among as many ranks as a test asks for.
MPIRUN = shlex.split(
    "mpirun --allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1"
    " --mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo"
)


def bench(*args, code=0, **options):
    done = subprocess.run([BENCH, *args], capture_output=True, text=True, **options)
    assert code in (None, done.returncode), done.stdout + done.stderr
    return done


def start_bench(*args):
    """In a group of its own, like a shell's job."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([BENCH, *args], text=True, start_new_session=True, **pipes)


def toy(folder, file="toy", name="toy", **macros):
    library = folder / f"{file}.so"
    defines = [f"-D{key}={value}" for key, value in {"NAME": json.dumps(name), **macros}.items()]
    subprocess.run([*COMPILE, *defines, HERE / "toy.c", "-o", library], check=True)
    return library


def only(library, name="toy"):
    return ["--plugin", library, "--backend", name]


def cases(path):
    return json.loads(path.read_text())["cases"]


def edited(result, path, change):
    run = json.loads(result.read_text())
    change(run)
    path.write_text(json.dumps(run, sort_keys=True))
    return path


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
