"""The includes follow the layers of docs/architecture.md, and generic code names no module."""

import io
import re
import tokenize
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
HARNESS = re.search(r"set\(layers ([^)]*)\)", (ROOT / "harness/CMakeLists.txt").read_text())[1]
BASE = ["kernels/api", "kernels/cpu", "kernels/cuda", "kernels/emulator", "reference"]
ORDER = BASE + [f"harness/{folder}" for folder in HARNESS.split()]
SOURCES = {
    path.relative_to(ROOT).as_posix(): path.read_text()
    for folder in ("kernels", "reference", "harness", "python")
    for path in (ROOT / folder).rglob("*")
    if path.suffix in {".h", ".c", ".cpp", ".cu", ".cuh", ".py"}
}


def names_in(folder, pattern):
    return {path.stem for path in (ROOT / folder).glob(pattern)}


OPS = names_in("kernels/api/ops", "*.h")
FORMATS = names_in("harness/formats", "*/") - {"format_module", "format_table"}
# Each of those modules has several, which its header names.
FORMATS |= {
    name
    for module in FORMATS
    for name in re.findall(
        r'WeightFormat k\w+[^;"]*"(\w+)"', SOURCES[f"kernels/api/formats/{module}.h"]
    )
} - {"int8"}  # a dtype too
FAMILIES = {path.name for path in (ROOT / "harness/models").iterdir() if path.is_dir()} - {"blocks"}
TYPES = {re.search(r"struct (\w+Params)", SOURCES[f"kernels/api/ops/{op}.h"])[1] for op in OPS}
# These ops' names are everyday words too, so only their types and headers count.
EVERYDAY = {"add", "embedding", "linear", "scale", "top_k"}

MODULE = re.compile(
    r"kernels/api/ops/|harness/(ops|formats|states|layers|models)/\w+/|python/plumbline/_\w+/"
    rf"|(kernels/\w+|reference)/(formats/)?({'|'.join(OPS | FORMATS)})[/.]"
)
# rounding.h is the table of the ops' rounding points, under the name that it is installed by.
TABLE = re.compile(r"(_table|^kernels/api/rounding)\.(h|cpp|py)$")
WORDS = "|".join(name.replace("_", "[-_ .]?") for name in (OPS - EVERYDAY) | FORMATS | FAMILIES)
NAMED = re.compile(rf"(?i:(?<![a-z])(?:{WORDS})(?![a-z]))|\b(?:{'|'.join(TYPES)})\b|model\.layers")
# Other projects' names, which happen to contain one of ours.
FOREIGN = re.compile(r"attention_mask|MPI_Allreduce|ncclAllReduce")


def allowed(folder, path):
    # A module uses the generic code that it plugs into, which reaches it only through a table.
    if folder.startswith("harness/") and (MODULE.match(path) or path.endswith("/op_kit.h")):
        folder = max(folder, "harness/trial", key=ORDER.index)
    if folder in BASE:
        return {"kernels/api", folder}
    layers = set(ORDER[: ORDER.index(folder) + 1])
    return layers if folder == "harness/backends" else layers - set(BASE[1:-1])


def without_comments(path, text):
    if not path.endswith(".py"):
        return re.sub(r'("(?:\\.|[^"\\\n])*")|//.*|/\*(?s:.*?)\*/', r"\1", text)
    tokens = tokenize.generate_tokens(io.StringIO(text).readline)
    return " ".join(t.string for t in tokens if not t.string.startswith(("#", '"""')))


def modules_named_by(path, text):
    if MODULE.match(path) or TABLE.search(path):
        return []
    included = [used for used in re.findall(r'#include "(.*)"', text) if MODULE.match(used)]
    code = FOREIGN.sub("", without_comments(path, text))
    return included + NAMED.findall(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", code) + "\n" + code)


def test_each_folder_includes_only_what_lies_below_it():
    assert {path.name for path in (ROOT / "harness").iterdir() if path.is_dir()} == set(
        HARNESS.split()
    )
    includes = [
        (path, folder, used)
        for folder in ORDER
        for path, text in SOURCES.items()
        if path.startswith(folder + "/")
        for used in re.findall(r'#include "((?:kernels|harness)/\w+|reference)/', text)
    ]
    assert len(includes) > 100
    assert [
        (path, used) for path, folder, used in includes if used not in allowed(folder, path)
    ] == []


def test_generic_code_names_no_op_family_or_format():
    assert len([path for path in SOURCES if not MODULE.match(path)]) > 300
    named = {path: modules_named_by(path, text) for path, text in SOURCES.items()}
    assert {path: set(names) for path, names in named.items() if names} == {}


@pytest.mark.parametrize(
    "line",
    [
        "if (is<LinearParams>(op)) return;",
        'if (name == "hadamard") return;',
        "Gemma4Config stand_in;",
        "bool is_mxfp4 = false;",
        'if (format.name == "q4_k") return;',
        "const int kRmsnormLanes = 4;",
        'prefix = "model.layers.";',
        '#include "kernels/api/ops/add.h"',
    ],
)
def test_the_rule_sees_each_way_of_naming_one(line):
    assert modules_named_by("harness/verify/verify.cpp", line)
    assert not modules_named_by("harness/ops/rope/module.cpp", line)
