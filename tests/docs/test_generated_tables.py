"""The generated tables of docs/ say what the built bench says."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BENCH = Path(os.environ.get("PLUMBLINE_BENCH", ROOT / "build/bin/bench")).resolve()


def update_docs(*args, code=0):
    command = [sys.executable, ROOT / "scripts/update-docs", "--bench", BENCH, *args]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    return done


def edit(page, old, new):
    text = page.read_text()
    assert old in text
    page.write_text(text.replace(old, new, 1))


@pytest.fixture
def docs(tmp_path):
    return shutil.copytree(ROOT / "docs", tmp_path / "docs")


def test_no_table_is_stale():
    update_docs("--check")


def test_a_stale_table_is_named_and_then_rewritten(docs):
    update_docs("--docs", docs)
    page = docs / "suites.md"
    current = page.read_text()
    edit(page, "`gqa_decode`", "`renamed`")

    assert "suites.md: suites is stale" in update_docs("--docs", docs, "--check", code=1).stdout
    assert "`renamed`" in page.read_text()
    update_docs("--docs", docs)
    assert page.read_text() == current


def test_a_table_whose_marker_was_lost_is_an_error(docs):
    edit(docs / "causes.md", "<!-- generated: causes -->", "")
    assert "causes" in update_docs("--docs", docs, "--check", code=2).stderr


def test_a_missing_program_is_an_error(tmp_path):
    assert "build bench" in update_docs("--bench", tmp_path / "absent", code=2).stderr
