"""Exit code 0 means "judged and right", and no command overwrites its input."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import xml.etree.ElementTree as ET

import pytest
from bench_helpers import (
    BENCH,
    HERE,
    MODEL,
    ROOT,
    TOY_SWEEP,
    bench,
    cases,
    edited,
    only,
    start_bench,
    toy,
    wait_until,
)
from dump_helpers import arrays_of, in_steps, saved

TOYS = "--suite toy.toml --threads 1"
RUN = "--model model --tokens 1,2,3 --threads 1"

# For each command: what it says and its flags when it has nothing to judge, and then flags with
# an output that is an input or another output.
COMMANDS = {
    "": (
        [
            ("--plugin idle.so ran no case", f"{TOYS} --seconds 0.01 --plugin idle.so"),
            (
                "--backend toy ran no case",
                f"{TOYS} --seconds 0.01 --plugin idle.so --backend cpu,toy",
            ),
            (
                "gate judged nothing",
                f"{TOYS} --seconds 0.01 --plugin toy.so --backend toy --baseline dead.so",
            ),
            (
                "gate judged nothing",
                f"{TOYS} --seconds 0.01 --plugin toy.so --backend toy --baseline idle.so",
            ),
        ],
        [
            f"{TOYS} --json toy.toml",
            f"{TOYS} --baseline toy.so --junit ./toy.so",
            f"{TOYS} --json new --junit new",
            f"{TOYS} --json new --junit new.journal",
            f"{TOYS} --out new --markdown new/report.html",
        ],
    ),
    "check": (
        [("--plugin idle.so ran no case", f"{TOYS} --plugin idle.so")],
        [f"{TOYS} --plugin toy.so --json toy.so", f"{TOYS} --model model --json model/config.json"],
    ),
    "verify": (
        [
            ("no layer was judged", "--model model --dump embedding.h5"),
            ("step 3 has no known tensor", "--model model --dump died.h5"),
            ("every token as padding", "--model model --dump padding.h5"),
            ("--min-coverage asks for 50%", "--model model --dump layers.h5 --min-coverage 50%"),
            ("no kernel for any op", "--model model --dump model/fp32.h5 --plugin other.so"),
        ],
        [
            "--model model --dump died.h5 --json died.h5",
            "--model model --dump died.h5 --json hard-link",
            "--model model --dump soft-link --json died.h5",
            "--model model --dump died.h5 --json model/model.safetensors",
            "--model model --dump died.h5 --names names.json --json names.json",
            "--model model --dump folder --json folder/steps/0/x.npy",
            "--model model --dump died.h5 --out new --json new/verify.html",
        ],
    ),
    "diff": (
        [
            ("every token as padding", "padding.h5 padding.h5"),
            ("past the embedding", "embedding.h5 model/bf16.h5"),
            ("in step 3", "died.h5 model/bf16.h5"),
        ],
        ["died.h5 layers.h5 --json layers.h5"],
    ),
    "audit": (
        [("--source is required", "--model model")],
        ["--model run --source model --json model/config.json"],
    ),
    "generate": (
        [
            ("needs a prompt", "--model model"),
            ("no kernel for any op", f"{RUN} --max-new-tokens 1 --plugin other.so"),
        ],
        [
            f"{RUN} --logits model/model.safetensors",
            f"{RUN} --logits new --json new",
            f"{RUN} --load-cache died.h5 --save-cache died.h5",
            "--model model --tokens @ids --json ids",
        ],
    ),
    "embed": (
        [("`bench generate` runs it", "--model model --tokens 1")],
        ["--model model --pixels died.h5 --json died.h5"],
    ),
    "cache-cost": (
        [("at least two tokens", "--model model --tokens 1")],
        ["--model model --tokens @ids --json ids"],
    ),
    "selftest": ([("--seeds", "--seeds 0"), ("nearest is 'rmsnorm'", "--op rmsnrom")], []),
    "compare": (
        [
            ("stopped before its last case", "run stopped.json"),
            ("stopped before its last case", "stopped.json run"),
            ("no case in common", "run renamed.json"),
            ("no case ran", "unsupported.json unsupported.json"),
            ("is unfinished", "run overtaken"),
        ],
        ["run stopped.json --json run/results.json", "run run/compare.json --out run"],
    ),
    "list": (
        [("matches no case", "--suite toy.toml --filter nothing")],
        ["--suite toy.toml --json toy.toml"],
    ),
    "machine": ([("unknown back end", "--backend nothing")], ["--plugin toy.so --json toy.so"]),
    "merge": (
        [
            ("is unfinished", "stopped.json"),
            ("is unfinished", "overtaken"),
            ("no case ran", "unsupported.json"),
        ],
        ["run --out run", "stopped.json --junit stopped.json"],
    ),
    "history": (
        [("no such file", "new.db"), ("is unfinished", "new.db --add overtaken")],
        ["new.db --add run --json new.db", "new.db --add stopped.json --json stopped.json"],
    ),
    "report": (
        [("no case to draw", "empty.json"), ("is unfinished", "overtaken")],
        ["stopped.json --json stopped.json", "run --markdown run/results.json"],
    ),
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    shutil.copytree(MODEL, folder / "model")
    shutil.copy(HERE / "toy.toml", folder)
    toy(folder, "idle", REFUSES=1)
    toy(folder, "dead", FLAW="raise(SIGABRT)")
    toy(folder, "other", OP='"hadamard"')

    result = folder / "run/results.json"
    bench(*TOY_SWEEP, *only(toy(folder)), "--out", result.parent)
    shutil.copy(result, folder / "run/compare.json")
    shutil.copytree(folder / "run", folder / "overtaken")
    (folder / "overtaken/results.json.journal").write_text("{}\n")
    edited(result, folder / "stopped.json", lambda run: run["context"].update(complete=False))
    edited(result, folder / "empty.json", lambda run: run["cases"].clear())
    for name, fields in [
        ("renamed", {"suite": "other"}),
        ("unsupported", {"status": "unsupported"}),
    ]:
        run = json.loads(result.read_text())
        run["cases"] = [case | fields for case in run["cases"]]
        (folder / f"{name}.json").write_text(json.dumps(run))

    saved(folder / "embedding.h5", arrays_of(keep="embed_tokens"))
    saved(folder / "died.h5", arrays_of(keep="steps/[012]"))
    saved(folder / "layers.h5", arrays_of(keep=r"layers\.\d$"))
    padding = in_steps(arrays_of(), 0)
    padding["steps/0/attention_mask"][:] = 0
    saved(folder / "padding.h5", padding)
    os.link(folder / "died.h5", folder / "hard-link")
    os.symlink("died.h5", folder / "soft-link")
    (folder / "folder/steps").mkdir(parents=True)
    (folder / "names.json").write_text('{"version": 1, "names": {}}')
    (folder / "ids").write_text("1, 2, 3")
    return folder


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("line", "message"),
    [(f"{name} {flags}", said) for name, (idle, _) in COMMANDS.items() for said, flags in idle]
    + [
        (f"{name} {flags}", "would") for name, (_, clashes) in COMMANDS.items() for flags in clashes
    ],
)
def test_nothing_to_judge_or_an_output_that_is_an_input_is_exit_two(files, line, message):
    before = contents(files)
    done = bench(*shlex.split(line), code=2, cwd=files)
    assert message in done.stderr
    assert "PASS" not in done.stdout and "No regression" not in done.stdout
    assert contents(files) == before


def test_the_table_has_every_command():
    listed = bench("--help").stdout.split("Other commands")[1].splitlines()
    assert {line.split()[1] for line in listed if line.startswith("  bench ")} == set(COMMANDS) - {
        ""
    }


def test_the_files_of_a_run_that_judged_nothing_say_so(files, tmp_path):
    outputs = ["--junit", tmp_path / "j.xml", "--out", tmp_path]
    bench(*TOY_SWEEP, "--plugin", files / "idle.so", *outputs, code=2)
    assert "ran no case: " in ET.parse(tmp_path / "j.xml").findtext(".//error")
    assert "ran no case" in (tmp_path / "report.html").read_text()
    bench("history", tmp_path / "h.db", "--add", tmp_path)
    assert bench("history", tmp_path / "h.db", "--last-good").stdout == ""
    for line in (
        "compare run stopped.json",
        "diff died.h5 died.h5",
        "verify --model model --dump died.h5",
    ):
        done = bench(*line.split(), "--json", "/dev/stdout", code=2, cwd=files)
        assert json.loads(done.stdout)["verdict"] == "not_judged"


def test_a_plugin_passes_if_any_of_its_cases_ran(tmp_path):
    bench(*TOY_SWEEP, "--plugin", toy(tmp_path, REFUSES="rows != 16"))


def test_compare_fails_on_a_new_case_that_is_wrong(files, tmp_path):
    def add_a_wrong_case(run):
        run["cases"].append(run["cases"][0] | {"suite": "new", "status": "wrong", "reason": "off"})

    new = edited(files / "run/results.json", tmp_path / "new.json", add_a_wrong_case)
    assert "1 new failure" in bench("compare", files / "run", new, code=1).stdout


def test_a_journal_that_is_older_than_its_result_is_no_obstacle(files, tmp_path):
    shutil.copytree(files / "overtaken", tmp_path / "run")
    os.utime(tmp_path / "run/results.json.journal", (0, 0))
    bench("compare", files / "run", tmp_path / "run")


def test_report_draws_a_folder_again_in_place(files, tmp_path):
    result = edited(
        files / "run/results.json", tmp_path / "results.json", lambda run: run.update(mine=1)
    )
    before = result.read_text()
    bench("report", tmp_path, "--out", tmp_path)
    assert result.read_text() == before and (tmp_path / "report.html").exists()


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("rows", [8, 16])
def test_the_junit_of_a_stopped_run_has_an_error(tmp_path, stop, rows):
    junit, stalled = tmp_path / "j.xml", tmp_path / "stalled"
    junit.write_text("<testsuites/>")
    stalls = toy(tmp_path, FLAW=f'if (rows == {rows}) fclose(fopen("{stalled}", "w")), pause()')
    job = start_bench(*TOY_SWEEP, *only(stalls), "--junit", junit)
    wait_until(stalled.exists)
    job.send_signal(stop)
    job.communicate()
    assert "stopped" in ET.parse(junit).findtext(".//error")


@pytest.mark.parametrize("redirect", [">/dev/full", ">&-"])
@pytest.mark.parametrize(
    "line", ["list --toml rope", "--help", "report run", "verify --model model --dump layers.h5"]
)
def test_a_failed_write_to_stdout_is_exit_two(files, line, redirect):
    command = ["sh", "-c", f'"$0" {line} {redirect}', BENCH]
    done = subprocess.run(command, cwd=files, capture_output=True, text=True)
    assert done.returncode == 2 and done.stderr.count("cannot write to stdout") == 1


# Runs each job at once, and keeps the last one's exit code.
SBATCH = """#!/bin/bash
tasks=1
until [[ -x $1 ]]; do [[ $1 != --array ]] || tasks=${2#*-}; shift; done
for i in $(seq "$tasks"); do SLURM_ARRAY_TASK_ID=$i "$@" >&2; echo $? >"${0%/*}/code"; done
echo 1
"""


def test_a_slurm_rerun_never_merges_old_shards(tmp_path):
    (tmp_path / "sbatch").write_text(SBATCH)
    (tmp_path / "sbatch").chmod(0o755)
    out = tmp_path / "out"

    def submit(**macros):
        script = [ROOT / "scripts/slurm-sweep", "--bench", BENCH, "--shards", "2", "--out", out]
        env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        command = [*script, "--", *TOY_SWEEP, *only(toy(tmp_path, **macros))]
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
        return int((tmp_path / "code").read_text()), done.stderr

    assert submit()[0] == 0 and submit()[0] == 0
    assert len(cases(out / "results.json")) == 3
    bench("compare", out, out)
    code, log = submit(FLAW="out[0] += 1")
    assert code == 2 and "shard 1/2 is left from an earlier submission" in log
    bench("compare", out, out, code=2)
