"""Finds the files that belong to one op or one family, so that no list has to name them."""

import importlib
from pathlib import Path
from typing import Any


def modules(folder: str, file: str) -> dict[str, Any]:
    """Each plumbline/FOLDER/NAME/FILE.py, imported, by its NAME."""
    paths = sorted((Path(__file__).parent / folder).glob(f"*/{file}.py"))
    names = (path.parent.name for path in paths)
    return {name: importlib.import_module(f"plumbline.{folder}.{name}.{file}") for name in names}
