"""A sweep from the outside: its results, its exit codes, and kernels that misbehave."""

import json
import os
import signal
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest
from bench_helpers import HERE, ROOT, TOY_SWEEP, bench, cases, only, start_bench, toy, wait_until


def test_a_decode_case_has_the_documented_fields(tmp_path):
    sets = ["dtype=bf16", "batch=1", "kv_len=256", "variant=plain"]
    flags = ["--backend", "cpu", "--seconds", "0.01", "--out", tmp_path]
    done = bench("--suite", "gqa_decode", *(f"--set={s}" for s in sets), *flags)
    [case] = cases(tmp_path / "results.json")
    assert (case["status"], case["reason"], case["params"]["heads"]) == ("passed", None, 32)
    assert case["flops"] == 4 * 32 * 256 * 128
    assert case["bytes"] == 2 * (2 * 8 * 256 * 128 + 2 * 32 * 128)
    least = max(case["bytes"] / case["roof_bytes_per_s"], case["flops"] / case["roof_flops_per_s"])
    assert case["roofline_fraction"] == pytest.approx(least / case["median_s"])
    assert case["kernel"] in done.stdout
    assert {p.name for p in tmp_path.iterdir()} == {"results.json", "results.csv", "report.html"}


def test_a_layer_from_a_config_has_a_time_per_op(tmp_path):
    config = ROOT / "data/fixtures/llama-6x2/config.json"
    flags = ["--set", "q_len=1", "--set", "kv_len=32", "--backend", "cpu", "--seconds", "0.01"]
    done = bench("--suite", "decoder_layer", "--model", config, *flags, "--out", tmp_path)
    [case] = cases(tmp_path / "results.json")
    assert (case["params"]["heads"], case["params"]["kv_heads"]) == (6, 2)
    assert case["state_bytes"] > 0 and len(case["ops"]) > 4
    assert all(op["median_s"] > 0 and op["name"] in done.stdout for op in case["ops"])


@pytest.mark.parametrize(
    ("flaw", "status", "reason"),
    [
        ("raise(SIGABRT)", "errored", "crashed"),
        ("if (calls > 60) raise(SIGABRT)", "errored", "crashed"),  # during the rounds
        ("_exit(0)", "errored", "exited with code 0"),
        ('return "no luck"', "errored", "no luck"),
        ("out[3] += 1", "wrong", "out"),
    ],
)
def test_a_failing_kernel_costs_only_its_own_case(tmp_path, flaw, status, reason):
    bad = toy(tmp_path, "bad", "bad", FLAW=f"if (rows == 8) {{ {flaw}; }}", MICROSECONDS=20)
    flags = [*only(toy(tmp_path)), *only(bad, "bad"), "--set", "tokens=8,16"]
    bench(*TOY_SWEEP, *flags, "--out", tmp_path, code=1)
    results = cases(tmp_path / "results.json")
    assert [c["status"] for c in results] == ["passed", status, "passed", "passed"]
    assert reason in results[1]["reason"] and results[1]["median_s"] is None


def test_a_hang_is_an_error(tmp_path):
    flags = [*only(toy(tmp_path, FLAW="pause()")), "--set", "tokens=8", "--timeout", "1"]
    assert "hung" in bench(*TOY_SWEEP, *flags, code=1).stdout


def test_what_a_kernel_prints_stays_out_of_the_results(tmp_path):
    chatty = toy(tmp_path, FLAW='if (calls == 1) puts("chatter"), fflush(stdout)')
    done = bench(*TOY_SWEEP, *only(chatty), "--set", "tokens=8", "--json", "/dev/stdout")
    assert "chatter" in done.stderr
    assert json.loads(done.stdout)["cases"][0]["status"] == "passed"


def stall_in_second_case(tmp_path):
    """Starts a sweep whose second case waits while the file `stalled` exists."""
    armed, stalled = tmp_path / "armed", tmp_path / "stalled"
    armed.write_text("")
    flaw = (
        f'if (rows == 16 && rename("{armed}", "{stalled}") == 0)'
        f' while (access("{stalled}", F_OK) == 0) usleep(1000)'
    )
    flags = [*TOY_SWEEP, *only(toy(tmp_path, FLAW=flaw)), "--out", tmp_path]
    job = start_bench(*flags)
    wait_until(stalled.exists)
    return job, flags


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_keeps_its_cases_and_resumes(tmp_path, stop):
    job, flags = stall_in_second_case(tmp_path)
    if stop == signal.SIGKILL:
        job.kill()
    else:
        os.killpg(job.pid, stop)
    job.communicate()  # the worker holds these pipes, so this also shows that it has gone
    result = tmp_path / "results.json"
    if stop != signal.SIGKILL:
        assert job.returncode == 128 + stop
        assert [c["params"]["tokens"] for c in cases(result)] == [8]
        assert "unfinished" in bench("merge", result, code=2).stderr

    assert "cannot resume" in bench(*flags, "--resume", "--seed", "2", code=2).stderr
    assert "tokens:8/" not in bench(*flags, "--resume").stderr
    assert [c["params"]["tokens"] for c in cases(result)] == [8, 16, 32]
    assert not list(tmp_path.glob("*.journal"))


def test_a_second_writer_is_turned_away(tmp_path):
    job, flags = stall_in_second_case(tmp_path)
    assert "another run is writing" in bench(*flags, code=2).stderr
    (tmp_path / "stalled").unlink()
    job.communicate()
    assert job.returncode == 0 and len(cases(tmp_path / "results.json")) == 3


def test_a_case_too_big_for_memory_is_skipped(tmp_path):
    flags = [*TOY_SWEEP, "--backend", "cpu", "--set", "hidden=65536"]
    bench(*flags, "--set", "tokens=1,16777216", "--out", tmp_path)
    small, huge = cases(tmp_path / "results.json")
    assert (small["status"], huge["status"]) == ("passed", "unsupported")
    assert "too big for memory" in huge["reason"]
    assert "no case ran" in bench(*flags, "--set", "tokens=16777216", code=2).stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--suite gqa_decod", "nearest is 'gqa_decode'"),
        ("--suite nowhere.toml", "nowhere.toml: No such file"),
        ("--suite rope --model llama3-9b", "nearest is 'llama3-"),
        ("--suite rope --backend cpuu", "nearest is 'cpu'"),
        ("--suite rope --plugin nowhere.so", "nowhere.so"),
        ("--suite rope --baseline nowhere.so", "nowhere.so"),
        ("--suite rope --filter (", "--filter"),
        ("--suite rope --filter nothing", "matches no case"),
        ("--suite rope --threads 0", "--threads"),
        ("--suite rope --seed -1", "--seed"),
        ("--suite rope --seconds nan", "--seconds"),
        ("--suite rope --shard 1/999", "999 shards"),
        ("--suite rope --resume", "--resume needs"),
        ("--suite rope --out /dev/null/x", "cannot write"),
        ("--seed 1", "--suite is required"),
        ("compar a b", "nearest is 'compare'"),
        ("compare a.json b.json", "a.json"),
        ("history nowhere.db", "nowhere.db"),
        ("--worker", "own use"),
    ],
)
def test_bad_input_is_exit_two(tmp_path, args, message):
    done = bench(*args.split(), code=2, cwd=tmp_path)
    assert message in done.stderr and done.stdout == ""
    assert not list(tmp_path.iterdir())


def test_every_command_has_help_with_an_example_and_json():
    listed = bench("--help").stdout.split("Other commands")[1].splitlines()
    commands = [line.split()[1] for line in listed if line.startswith("  bench ")]
    assert {"check", "list", "machine", "compare", "merge", "history", "report"} <= set(commands)
    for command in commands:
        text = bench(command, "--help").stdout
        assert f"bench {command}" in text.split("Example:")[1] and "--json" in text


def test_a_listed_suite_can_be_copied_and_run(tmp_path):
    bench("list", "--json", tmp_path / "list.json")
    suites = json.loads((tmp_path / "list.json").read_text())["suites"]
    assert len(suites) >= 6
    for name in (suite["name"] for suite in suites):
        copy = Path(tmp_path, f"{name}.toml")
        copy.write_text(bench("list", "--toml", name).stdout)
        assert bench("list", "--suite", copy).stdout == bench("list", "--suite", name).stdout


def test_machine_measures_every_roof(tmp_path):
    bench("machine", "--backend", "cpu", "--threads", "1", "--json", tmp_path / "m.json")
    machine = json.loads((tmp_path / "m.json").read_text())
    roofs = machine["devices"][0]["roofs"]
    assert [roof["name"] for roof in roofs] == ["read", "copy", "fp32", "fp16", "bf16"]
    assert all(roof.get("bytes_per_s") or roof["flops_per_s"] for roof in roofs)
    assert machine["context"]["threads"] == 1


def test_usual_spellings_and_spaces_after_commas():
    def listed(*sets):
        return bench("list", "--suite", "rmsnorm", "--set", *sets).stdout

    assert (
        listed("dtype=bfloat16, half")
        == listed("dtype=BF16,", "float16")
        == listed("dtype=bf16,fp16")
    )
    done = bench(*TOY_SWEEP, "--set", "tokens=8", "--backend", "cpu, reference")
    assert "Ran cpu, reference" in done.stdout


def test_a_huge_dotted_key_is_refused(tmp_path):
    (tmp_path / "deep.toml").write_text("version = 1\n" + "a." * 400_000 + "a = 1\n")
    assert (
        "deep.toml:2: a dotted key"
        in bench("list", "--suite", tmp_path / "deep.toml", code=2).stderr
    )


def test_a_kernels_error_stays_legal_inside_its_junit_element(tmp_path):
    bad = toy(tmp_path, FLAW=r'return "a\xef\xbf\xbf\x1b\xc2\x9b\xe9z"')
    done = bench(*TOY_SWEEP, *only(bad), "--junit", tmp_path / "j.xml", code=1)
    error = ET.parse(tmp_path / "j.xml").find(".//error")
    assert error.text == error.get("message") and error.text.endswith("a\ufffd  \ufffdz")
    assert error.text[-6:] in done.stdout


@pytest.mark.parametrize("variable", ["OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY"])
def test_a_binding_of_threads_leaves_the_worker_every_cpu(variable):
    def threads(**variables):
        flags = ["--suite", HERE / "toy.toml", "--filter", "tokens:8/", "--json", "/dev/stdout"]
        env = {name: value for name, value in os.environ.items() if "OMP_" not in name}
        done = bench(*flags, "--seconds", "0.001", "--backend", "cpu", env=env | variables)
        return json.loads(done.stdout)["context"]["threads"]

    cpus = " ".join(map(str, sorted(os.sched_getaffinity(0))))
    value = {"OMP_PROC_BIND": "true", "OMP_PLACES": "threads", "GOMP_CPU_AFFINITY": cpus}[variable]
    assert threads(**{variable: value}) == threads()
