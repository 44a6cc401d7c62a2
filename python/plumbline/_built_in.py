"""A built-in op's hand-derived budget, on the user's own tensors."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import torch

from plumbline import _native
from plumbline._arguments import arguments_by_op
from plumbline._backend import Operands
from plumbline._errors import InputError, require_known
from plumbline._simulated.state import as_tensor
from plumbline._verdict import Verdict

_DTYPES = {
    torch.float32: "fp32",
    torch.float16: "fp16",
    torch.bfloat16: "bf16",
    torch.int32: "int32",
    torch.bool: "bool",
    torch.uint8: "uint8",
    torch.int8: "int8",
    torch.float8_e4m3fn: "fp8",
}


def _for_harness(name: str, value: Any) -> torch.Tensor:
    tensor = as_tensor(value)
    if tensor.dtype == torch.int64:
        tensor = tensor.clamp(-(2**31), 2**31 - 1).int()
    if tensor.dtype not in _DTYPES:
        raise InputError(f"no built-in op takes {name} as {tensor.dtype}")
    return (
        tensor
        if tensor.ndim and tensor.stride(-1) == 1
        else tensor.clone(memory_format=torch.contiguous_format)
    )


def _finding(op: str, operands: Operands, rounding: str) -> dict[str, Any]:
    tensors = {
        name: (x.data_ptr(), _DTYPES[x.dtype], x.shape, (*x.stride()[:-1], 1))
        for name, x in operands.items()
        if torch.is_tensor(x)
    }
    scalars = {name: value for name, value in operands.items() if name not in tensors}
    return _native.judge_op(op, tensors, scalars, rounding)


def judge_built_in(actual: Any, op: str, keywords: dict[str, Any], rounding: str) -> Verdict:
    require_known("op", op, arguments_by_op())
    arguments = arguments_by_op()[op]
    inputs, scalars, outputs, weights = _native.op_fields()[op]
    given = {
        name: value if name in scalars or isinstance(value, int) else _for_harness(name, value)
        for name, value in keywords.items()
        if value is not None
    }
    if not isinstance(actual, Mapping):
        results = actual if isinstance(actual, tuple | list) else [actual]
        if not 1 <= len(results) <= len(outputs):
            raise InputError(
                f"`actual` has {len(results)} tensors; {op} gives {', '.join(outputs)}"
            )
        actual = dict(zip(outputs, results, strict=False))
    for name in actual:
        require_known(f"output of {op}", name, outputs)
    given = arguments.from_keywords(given | {n: _for_harness(n, y) for n, y in actual.items()})
    for name, value in given.items():
        require_known(f"operand of {op}", name, [*inputs, *scalars, *outputs])
        if name not in scalars and not torch.is_tensor(value):
            raise InputError(f"{name} must be a tensor")
    first = next((given[name] for name in inputs if name in given), None)
    if first is None:
        raise InputError(f"{op} needs its operands as keywords: {', '.join(inputs)}")
    if arguments.token_axes is not None:
        rows = first.shape[: first.ndim - arguments.token_axes]
        for name, x in given.items():
            if (
                torch.is_tensor(x)
                and name not in weights
                and len(rows) > 1
                and x.shape[: len(rows)] == rows
            ):
                given[name] = x.reshape(math.prod(rows), *x.shape[len(rows) :])
    try:
        ranges = arguments.ranges(given)
    except (KeyError, IndexError):  # the op's own checks name what is missing or misshapen
        ranges = {}
    for name, (low, high) in ranges.items():
        if name in given and not ((given[name] >= low) & (given[name] <= high)).all():
            raise InputError(f"{name} must lie between {low} and {high}")

    finding = _finding(op, given, rounding)
    over_budget = finding["error_over_budget"]
    if not finding["passed"]:
        return Verdict("wrong", over_budget, finding["reason"], causes=finding["causes"])
    if finding["blunt"]:
        return Verdict("not judged", over_budget, "its budget would pass zeros too")
    judged, rows = finding["judged_rows"], finding["rows"]
    screened = " and the rest screened" if judged < rows else ""
    summary = f"{judged} of {rows} rows judged{screened}, using {over_budget:.0%} of their budget"
    return Verdict("passed", over_budget, summary)
