from plumbline._arguments import Arguments, is_by_columns, with_formats
from plumbline._backend import Operands


def _ranges(op: Operands) -> dict[str, tuple[int, int]]:
    rows = op["table_scales"].shape[1] if is_by_columns(op, "table") else len(op["table"])
    return {"ids": (0, rows - 1)}


ARGUMENTS = with_formats(Arguments("ids table", ranges=_ranges, token_axes=0), "table")
