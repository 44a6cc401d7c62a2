"""Spellings that only the older versions of Eigen and fmt accept."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCES = {
    path.relative_to(ROOT): path.read_text()
    for folder in ("harness", "kernels", "python", "reference", "tests")
    for path in (ROOT / folder).rglob("*")
    if path.suffix in {".h", ".cpp", ".cu"}
}


def test_eigens_placeholders_are_spelled_as_eigen_5_has_them():
    assert [path for path, text in SOURCES.items() if re.search(r"Eigen::(all|last)\b", text)] == []


def test_fmt_join_has_its_header():
    users = {path: text for path, text in SOURCES.items() if "fmt::join" in text}
    assert users
    assert [path for path, text in users.items() if "<fmt/ranges.h>" not in text] == []
