"""These tests run the package of the build tree that PLUMBLINE_BENCH lies in."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("PLUMBLINE_BENCH", ROOT / "build/bin/bench")).resolve().parents[1]
PACKAGE = BUILD / "python"

if not PACKAGE.is_dir():
    raise pytest.UsageError(f"{PACKAGE} is missing: configure with -DPLUMBLINE_PYTHON=ON")
sys.path.insert(0, str(PACKAGE))


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def build():
    return BUILD


@pytest.fixture
def command(tmp_path):
    """Runs `python -m plumbline`, or another program, and adds its --json to the outcome."""

    def run(*arguments, program=(sys.executable, "-m", "plumbline"), package=PACKAGE):
        report = tmp_path / "report.json"
        report.unlink(missing_ok=True)
        outcome = subprocess.run(
            [*program, *map(str, arguments), "--json", report],
            env=os.environ | {"PYTHONPATH": str(package)},
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        outcome.json = json.loads(report.read_text()) if report.exists() else None
        return outcome

    return run


@pytest.fixture
def bench(build, command):
    return lambda *arguments: command(*arguments, program=[build / "bin/bench"])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    import tiny_models  # it loads torch, which not every test needs

    models = tmp_path_factory.mktemp("families")
    return lambda name: (
        models / name if (models / name).exists() else tiny_models.save(name, models / name)
    )
