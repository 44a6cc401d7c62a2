"""The includes follow the layers of docs/architecture.md."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
HARNESS = re.search(r"foreach\(folder (.*)\)", (ROOT / "harness/CMakeLists.txt").read_text())[1]
BASE = ["kernels/api", "kernels/cpu", "kernels/cuda", "kernels/emulator", "reference"]
ORDER = BASE + [f"harness/{folder}" for folder in HARNESS.split()]


def allowed(folder):
    if folder == "kernels/emulator":
        return {"kernels/api", "kernels/cuda", folder}
    if folder in BASE:
        return {"kernels/api", folder}
    layers = set(ORDER[: ORDER.index(folder) + 1])
    return layers if folder == "harness/backends" else layers - set(BASE[1:-1])


def test_each_folder_includes_only_what_lies_below_it():
    assert {path.name for path in (ROOT / "harness").iterdir() if path.is_dir()} == set(
        HARNESS.split()
    )
    includes = [
        (path.relative_to(ROOT), folder, used)
        for folder in ORDER
        for path in (ROOT / folder).rglob("*")
        if path.suffix in {".h", ".c", ".cpp", ".cu", ".cuh"}
        for used in re.findall(r'#include "((?:kernels|harness)/\w+|reference)/', path.read_text())
    ]
    assert len(includes) > 100
    assert [(path, used) for path, folder, used in includes if used not in allowed(folder)] == []
