"""How a user's function takes an op's operands."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from plumbline._backend import Operands
from plumbline._layouts import Layout
from plumbline._modules import modules

# Not an operand but a limit: no case has NaN in the cache slots that no sequence owns.
FINITE = "only_finite_slots"
_WEIGHT_PARTS = ("scales", "zeros", "groups", "factors")


@dataclass(frozen=True)
class Arguments:
    """Each string lists names, with spaces between them."""

    required: str
    optional: str = ""
    # In this order, of those that the case has. A function that names `out` writes it itself, and
    # one that names another is told whether it is wanted.
    returns: str = "out"
    # What a function must opt in to, since an older one may have an argument of the same name for
    # another purpose. With each, the arguments that it then needs.
    accepts: dict[str, str] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)  # operands that none can take, and why
    suites: str = ""  # that `check` runs by default; without any, the op's default cases
    opt_in_suites: str = ""
    # The operands of each call that makes up the op.
    calls: Callable[[Operands], list[Operands]] = lambda operands: [operands]
    # What a case of these shapes needs besides its optional operands.
    needs: Callable[[Operands], list[str]] = lambda shapes: []
    layouts: dict[str, Layout] = field(default_factory=dict)  # besides its own

    # For `judge`: the op's operands from the user's keywords and outputs, and the least and the
    # greatest value of each that holds indices.
    from_keywords: Callable[[Operands], Operands] = lambda given: given
    ranges: Callable[[Operands], dict[str, tuple[int, int]]] = lambda operands: {}
    # How many axes of its first operand make up a token, if those before them may be flattened.
    token_axes: int | None = 1


def quantised_formats() -> dict[str, bool]:
    """With each, whether a matrix's rows run along the last axis of its parts."""
    from plumbline import _native

    return _native.quantised_formats()


def is_by_columns(op: Operands, weight: str) -> bool:
    return quantised_formats().get(op.get(f"{weight}_format", ""), False)


def _group_ranges(op: Operands, weights: tuple[str, ...]) -> dict[str, tuple[int, int]]:
    return {
        f"{name}_groups": (0, op[f"{name}_scales"].shape[-2 if is_by_columns(op, name) else -1] - 1)
        for name in weights
        if f"{name}_groups" in op
    }


def with_formats(arguments: Arguments, *weights: str) -> Arguments:
    """For an op whose `weights` may be quantised. A function opts in to each format by its name."""
    parts = [f"{name}_{part}" for name in weights for part in _WEIGHT_PARTS]
    added = [name for name in parts if name not in arguments.optional.split()]
    return replace(
        arguments,
        optional=" ".join([arguments.optional, *added, *(f"{name}_format" for name in weights)]),
        accepts=dict.fromkeys(quantised_formats(), ""),
        needs=lambda shapes: [name for name in parts if name in shapes],
        ranges=lambda op: arguments.ranges(op) | _group_ranges(op, weights),
    )


def _from_fields(inputs: list[str], scalars: list[str], outputs: list[str]) -> Arguments:
    return Arguments(
        "",
        " ".join(inputs + scalars),
        " ".join(outputs),
        needs=lambda shapes: [name for name in inputs if name in shapes],
    )


@functools.cache
def arguments_by_op() -> dict[str, Arguments]:
    """_ops/OP/arguments.py may define ARGUMENTS. Without it they are the fields of its struct."""
    from plumbline import _native

    own = modules("_ops", "arguments")
    return {
        op: own[op].ARGUMENTS if op in own else _from_fields(*fields[:3])
        for op, fields in _native.op_fields().items()
    }
