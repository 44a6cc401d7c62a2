"""A module declares the causes that its diagnosis can name, so the docs list them all."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BENCH = os.environ.get("PLUMBLINE_BENCH", ROOT / "build/bin/bench")
NAMED = re.compile(
    r'\b(?:consider|fit|solve|drop|factor_for_each)\(\s*\{?(?:suspect, )?"([a-z0-9_]+)",'
)


@pytest.fixture(scope="module")
def listing(tmp_path_factory):
    file = tmp_path_factory.mktemp("list") / "list.json"
    subprocess.run([BENCH, "list", "--json", file], check=True, capture_output=True)
    return json.loads(file.read_text())


def described(listing):
    owners = [listing, *listing["ops"], *listing["formats"], *listing["families"]]
    return [cause for owner in owners for cause in owner["causes"]]


def named_in(folder):
    return {cause for file in folder.rglob("*.cpp") for cause in NAMED.findall(file.read_text())}


def test_each_cause_is_described_once(listing):
    causes = described(listing)
    shared = {cause for op in listing["ops"] for cause in op["shared_causes"]}
    assert len(causes) == len(set(causes))
    assert len(named_in(ROOT / "harness")) > 50
    assert (named_in(ROOT / "harness") | shared) - set(causes) == set()


def test_an_op_lists_the_causes_that_it_tries(listing):
    for op in listing["ops"]:
        listed = {*op["causes"], *op["shared_causes"], *listing["causes"]}
        assert named_in(ROOT / "harness/ops" / op["name"]) - listed == set(), op["name"]
