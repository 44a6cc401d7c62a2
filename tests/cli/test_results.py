"""Stored results: their formats, shards, comparisons and the history."""

import csv
import json
import math
import random
import re
import resource
import shutil
import signal
import sqlite3
import subprocess
import time
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest
from bench_helpers import ROOT, TOY_SWEEP, bench, cases, edited, only, start_bench, toy

HOSTILE = '<b>&"=1+1'
COMPARE_PY = Path("/usr/share/benchmark/compare.py")


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("result")
    bench(*TOY_SWEEP, "--plugin", toy(folder, name=HOSTILE), "--backend", HOSTILE, "--out", folder)
    return folder / "results.json"


def slowed(run, factor=4):
    run["cases"][1]["median_s"] *= factor
    run["cases"][1]["roofline_fraction"] /= factor


def steadied(run):
    for case in run["cases"]:
        case.update(spread=0.01, flags=[])


def test_a_name_stays_text_in_xml_markdown_and_csv(result, tmp_path):
    def rename(run):
        run["cases"][1]["kernel"] = "=1+1"

    flags = ["--out", tmp_path, "--junit", tmp_path / "j.xml", "--markdown", tmp_path / "s.md"]
    bench("report", edited(result, tmp_path / "r.json", rename), *flags)
    test = ET.parse(tmp_path / "j.xml").find(".//testcase")
    assert test.get("name").endswith(HOSTILE) and test.findtext("system-out").endswith(HOSTILE)
    markdown = (tmp_path / "s.md").read_text()
    assert '&lt;b&gt;&amp;"=1+1' in markdown and "<b>" not in markdown
    with (tmp_path / "results.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["kernel"] for row in rows] == [HOSTILE, "'=1+1", HOSTILE]
    assert float(rows[0]["median_s"]) == cases(result)[0]["median_s"]


# Added to a copy of a page, to ask the browser what it made of it.
INSPECT = """<script>
const drawn = [...document.querySelectorAll("figure > svg")].filter(s => s.getBBox().width > 100);
document.body.textContent = JSON.stringify({
  text: document.body.innerText, charts: drawn.length, bold: document.querySelectorAll("b").length,
  styled: getComputedStyle(document.querySelector("section")).borderRadius != "0px",
  fetched: performance.getEntriesByType("resource").length,
}).replace(/[<>&]/g, c => "\\\\u00" + c.charCodeAt(0).toString(16));
</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
@pytest.mark.parametrize(
    ("page", "charts"), [("report", 3), ("compare", 0), ("history", 3), ("verify", 3)]
)
def test_a_browser_opens_each_page(result, tmp_path, page, charts):
    inputs = {"report": [], "compare": [result], "history": [tmp_path / "h.db", "--add"]}
    if page == "verify":
        model = ROOT / "data/fixtures/llama-28x4"
        dump = shutil.copy(model / "bf16.h5", tmp_path / HOSTILE)
        bench(page, "--model", model, "--dump", dump, "--out", tmp_path)
    else:
        bench(page, *inputs[page], result, "--out", tmp_path)
    html = (tmp_path / f"{page}.html").read_text()
    assert not re.search(r"<script|src=|https?:|url\(|\bnan\b|\binf\b", html)
    (tmp_path / "copy.html").write_text(html + INSPECT)
    browser = ["chromium", "--headless", "--no-sandbox", "--disable-gpu", "--dump-dom"]
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    profile = f"--user-data-dir={tmp_path / 'profile'}"
    command = [*browser, *offline, profile, (tmp_path / "copy.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    seen = json.loads(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1])
    assert HOSTILE in seen.pop("text")
    assert seen == {"charts": charts, "bold": 0, "styled": True, "fetched": 0}


@pytest.mark.skipif(not COMPARE_PY.exists(), reason="needs libbenchmark-tools")
def test_google_benchmarks_compare_py_reads_a_result(result):
    command = ["/usr/bin/python3", COMPARE_PY, "--no-color", "benchmarks", result, result]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert len(re.findall(r"_median +\+0\.0000", text)) == 3 and "U Test" in text


@pytest.mark.skipif(not COMPARE_PY.exists(), reason="needs libbenchmark-tools")
def test_its_overall_figure_does_not_depend_on_the_numbers_of_rounds(result, tmp_path):
    def stored(name, factor, rounds):
        def change(run):
            for case, seconds, count in zip(run["cases"], (1e-6, 1e-3, 1), rounds, strict=True):
                case.update(median_s=factor * seconds, samples_s=[factor * seconds] * count)

        bench("report", edited(result, tmp_path / "r.json", change), "--json", tmp_path / name)
        return tmp_path / name

    files = stored("old", 1, (100, 20, 3)), stored("new", 0.75, (7, 20, 100))
    command = ["/usr/bin/python3", COMPARE_PY, "--no-color", "benchmarks", *files]
    assert re.search(r"OVERALL_GEOMEAN +-0\.2500", subprocess.check_output(command, text=True))


def test_the_roofline_joins_each_case_to_its_own_roof(result, tmp_path):
    def change(run):
        for case, share, roof in zip(
            run["cases"], (0.8, 0.8, 0.4), (1e10, 2e10, 4e10), strict=True
        ):
            case.update(roof_bytes_per_s=roof, roof_flops_per_s=1e12, roofline_fraction=share)
            case.update(median_s=case["bytes"] / roof / share)

    bench("report", edited(result, tmp_path / "r.json", change), "--out", tmp_path)
    page = (tmp_path / "report.html").read_text()
    stems = re.findall(r'class="stem" d="M[\d.]+ ([\d.]+)L[\d.]+ ([\d.]+)', page)
    first, second, third = (float(bottom) - float(top) for bottom, top in stems)
    assert first == pytest.approx(second, abs=0.2)
    assert third / first == pytest.approx(math.log(0.4) / math.log(0.8), rel=0.05)


def test_an_op_that_beats_memory_is_said_to_run_from_cache(result):
    def change(run):
        roof = run["cases"][0]["roof_bytes_per_s"]
        ops = [("warm", 1.37), ("cold", 0.9)]
        run["cases"][0]["ops"] = [{"name": n, "median_s": 1, "bytes": s * roof} for n, s in ops]

    said = bench("report", edited(result, result.with_name("ops.json"), change)).stdout
    assert re.search(r"137% +from cache", said) and said.count("from cache") == 1


def test_compare_names_what_changed(result, tmp_path):
    def change(run):
        slowed(run)
        run["cases"][2]["params"]["tokens"] = 64

    old = edited(result, tmp_path / "old.json", steadied)
    assert "3 same" in bench("compare", old, old).stdout
    new = edited(old, tmp_path / "new.json", change)
    bench("compare", old, new, "--json", tmp_path / "c.json", code=1)
    verdict = json.loads((tmp_path / "c.json").read_text())
    assert [c["verdict"] for c in verdict["changes"]] == ["same", "slower"]
    assert "tokens:64" in verdict["appeared"][0] and "tokens:32" in verdict["vanished"][0]
    assert "1 faster" in bench("compare", new, old).stdout

    elsewhere = edited(new, new, lambda run: run["context"].update(cpu="another"))
    assert "hardware differs" in bench("compare", old, elsewhere).stdout


def test_shards_merge_into_the_whole_sweep(tmp_path):
    flags = [*TOY_SWEEP, *only(toy(tmp_path))]
    one, two, other = (tmp_path / f"{name}.json" for name in ("one", "two", "other"))
    bench(*flags, "--shard", "1/2", "--json", one)
    bench(*flags, "--shard", "2/2", "--json", two)
    bench(*flags, "--shard", "2/2", "--seed", "2", "--json", other)
    merged = tmp_path / "merged.json"
    complaint = bench("merge", one, one, other, "--json", merged, code=2).stderr
    for problem in ("shard 1/2 is doubled", "shard 2/2 is missing", "other.json is from another"):
        assert problem in complaint
    unequal = edited(two, other, lambda run: run["context"].update(threads=4))
    assert "ran on 4 threads" in bench("merge", one, unequal, "--json", merged, code=2).stderr
    assert not merged.exists()
    bench("merge", two, one, "--json", merged)
    assert [c["params"]["tokens"] for c in cases(merged)] == [8, 16, 32]


def test_history_finds_the_run_where_a_step_began(result, tmp_path):
    database = tmp_path / "h.db"
    for night in range(1, 7):
        run = edited(result, tmp_path / "r.json", slowed) if night >= 4 else result
        failed = ["--failed"] if night == 6 else []
        bench("history", database, "--add", run, "--commit", f"c{night}", *failed)
    bench("history", database, "--add", result, "--commit", "c1")  # again
    assert "c3..c4" in bench("history", database, "--json", tmp_path / "h.json").stdout
    history = json.loads((tmp_path / "h.json").read_text())
    [step] = history["steps"]
    assert (len(history["runs"]), step["run"], step["change"]) == (6, 4, "slower")
    assert "tokens:16" in step["name"] and step["time_ratio"] == pytest.approx(4)
    assert bench("history", database, "--last-good").stdout == "c5\n"
    assert bench("history", database, "--last-good", "--machine", "other").stdout == ""
    assert bench("report", database, "--run", "1").stdout == bench("report", result).stdout


def test_history_refuses_what_is_not_its_own(result, tmp_path):
    database = tmp_path / "h.db"
    bench("history", database, "--add", result)
    for sql, message in [("user_version = 2", "version 2"), ("application_id = 0", "not a Plumb")]:
        sqlite3.connect(database).execute(f"PRAGMA {sql}")
        assert message in bench("history", database, "--add", result, code=2).stderr
    assert "not a database" in bench("history", result, code=2).stderr


def stored_counts(database):
    """The number of cases in each run of a sound history."""
    bench("history", database)
    connection = sqlite3.connect(database)
    assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    query = "SELECT (SELECT count(*) FROM cases WHERE run = id) FROM runs"
    return [count for (count,) in connection.execute(query)]


def test_concurrent_writers_all_get_in(result, tmp_path):
    database = tmp_path / "h.db"
    jobs = [start_bench("history", database, "--add", result, f"--commit={i}") for i in range(6)]
    jobs += [start_bench("report", result, "--out", tmp_path) for _ in range(3)]
    errors = [job.communicate()[1] for job in jobs]
    assert [job.returncode for job in jobs] == [0] * 9, errors
    assert stored_counts(database) == [3] * 6
    assert cases(tmp_path / "results.json") == cases(result)


def test_a_kill_at_any_moment_leaves_everything_readable(result, tmp_path):
    database = tmp_path / "h.db"
    start = time.monotonic()
    bench("history", database, "--add", result)
    lifetime = min(time.monotonic() - start, 0.2)
    bench("report", result, "--out", tmp_path)
    chance = random.Random(1)
    for attempt in range(30):
        jobs = [
            start_bench("history", database, "--add", result, f"--commit={attempt}"),
            start_bench("report", result, "--out", tmp_path),
        ]
        time.sleep(chance.uniform(0.3, 1.5) * lifetime)
        for job in jobs:
            job.kill()
            job.communicate()
        assert set(stored_counts(database)) == {3}
        assert cases(tmp_path / "results.json") == cases(result)
        assert (tmp_path / "report.html").read_text().endswith("</html>\n")


def test_a_full_disk_leaves_everything_readable(result, tmp_path):
    def fail_writes_past_two_kilobytes():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2048, 2048))

    out = tmp_path / "out"
    bench("report", result, "--out", out)
    bench("history", out / "h.db", "--add", result)
    before = {path: path.read_bytes() for path in out.iterdir()}
    full = {"code": 2, "preexec_fn": fail_writes_past_two_kilobytes}
    sweep = [*TOY_SWEEP, *only(toy(tmp_path)), "--out", out]
    done = bench(*sweep, **full)
    assert "cannot write" in done.stderr and "passed" in done.stdout
    bench("history", out / "h.db", "--add", result, "--commit", "next", **full)
    assert stored_counts(out / "h.db") == [3]
    assert all(path.read_bytes() == content for path, content in before.items())

    assert "tokens:8/" not in bench(*sweep, "--resume").stderr
    assert len(cases(out / "results.json")) == 3
