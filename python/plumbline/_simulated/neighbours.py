"""The programs that differ from a reference by one change."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from plumbline._simulated.decisions import exactly_rounded
from plumbline._simulated.precision import SIXTEEN_BITS
from plumbline._simulated.run import Run, outside_run
from plumbline._simulated.trace import Rewrite, Slot, Step, Trace, call, memory_of
from plumbline._simulated.wide import Wide, each_tensor, op_name, tensors_in

F = torch.nn.functional
Changes = dict[Step, Rewrite]


@dataclass
class Neighbour:
    cause: str
    # Both take the fitted number. The text follows "matches the reference with".
    text: Callable[[float], str]
    changes: Callable[[float], Changes]
    line: str = ""
    start: float | None = None  # the reference's own value of a number to fit
    guesses: Sequence[float] = ()


_ACTIVATIONS: dict[str, Any] = {
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu's tanh form": functools.partial(F.gelu, approximate="tanh"),
    "silu": F.silu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "softplus": F.softplus,
    "elu": F.elu,
    "mish": F.mish,
}
_ONE_OPERAND = [
    _ACTIVATIONS,
    *(
        {name: getattr(torch, name) for name in names.split()}
        for names in (
            "round floor ceil trunc",
            "sin cos",
            "sqrt rsqrt reciprocal",
            "exp exp2 expm1",
            "log log2 log1p log10",
            "erf tanh",
        )
    ),
]
# These take the same arguments.
_ALIKE = (
    "add sub mul div",
    "maximum minimum",
    "gt ge lt le",
    "sum mean amax amin",
    "argmax argmin",
    "tril triu",
    "_softmax _log_softmax",
    "cumsum cumprod",
    "clamp_min clamp_max",
    "bitwise_and bitwise_or",
)
_WHOLE_NUMBERS = ("other", "diagonal", "correction", "exponent", "shifts", "ignore_index", "groups")
_AXES = ("_softmax", "_log_softmax", "cumsum", "cumprod", "flip", "roll")
_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm")
_LANES = (4, 8, 16, 32, 64, 128)
_MOST_SIBLINGS = 48
_MOST_CALLS_TRIED_ALONE = 3


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Slot | Tensor)


def _setting(**values: Any) -> Rewrite:
    return lambda func, arguments: call(func, arguments | values)


def _editing(name: str, edit: Callable[[Any], Any]) -> Rewrite:
    return lambda func, arguments: call(func, arguments | {name: edit(arguments[name])})


def _in_place_of(compute: Callable[[dict[str, Any]], Tensor]) -> Rewrite:
    def rewrite(func: Any, arguments: dict[str, Any]) -> Tensor:
        result = compute(arguments)
        return arguments["self"].copy_(result) if func._schema.is_mutable else result

    return rewrite


def _sibling_op(name: str, arguments: dict[str, Any]) -> Tensor:
    taken = [arguments[key] for key in arguments if key not in ("alpha", "dtype", "rounding_mode")]
    return getattr(torch.ops.aten, name)(*taken)


def _swapped_ops(step: Step, name: str) -> Iterator[tuple[str, Rewrite]]:
    own = "gelu's tanh form" if step.arguments.get("approximate") == "tanh" else name
    for family in _ONE_OPERAND:
        for other, function in family.items():
            if own in family and other != own:
                swap = functools.partial(lambda f, arguments: f(arguments["self"]), function)
                yield f"{other} in place of {own}", _in_place_of(swap)
    for names in map(str.split, _ALIKE):
        for other in names:
            if name in names and other != name:
                text = f"{other.lstrip('_')} in place of {name.lstrip('_')}"
                yield text, _in_place_of(functools.partial(_sibling_op, other))
    if name == "_to_copy" and step.arguments["self"].dtype.is_floating_point:
        for other in ("round", "floor") if not step.results[0].dtype.is_floating_point else ():
            yield (
                f"{other} in place of a cast's truncation",
                _editing("self", getattr(torch, other)),
            )


def _dropped_ops(step: Step, name: str) -> Iterator[tuple[str, Rewrite]]:
    result = step.results[0]
    for key, value in step.arguments.items():
        if not _is_tensor(value):
            continue
        label = step.names.get(("memory", memory_of(value)), key)
        if value.shape == result.shape and value.dtype == result.dtype:
            kept = f", keeping only {label}" if label not in ("self", "input") else ""
            keep = functools.partial(lambda key, arguments: arguments[key].clone(), key)
            yield f"no {name.lstrip('_')}{kept}", _in_place_of(keep)
        if key in ("weight", "bias", "attn_mask") and name != "embedding":
            yield f"no {key} in {name.lstrip('_')}", _setting(**{key: None})
        if key == "self" and name in _PRODUCTS and "beta" in step.arguments:
            yield "no bias", _setting(beta=0)


def _reordered(step: Step, name: str) -> Iterator[tuple[str, Rewrite]]:
    operands = {key: value for key, value in step.arguments.items() if _is_tensor(value)}
    for a, b in itertools.combinations(operands, 2):
        if operands[a].dtype == operands[b].dtype and name not in ("add", "mul"):

            def swapped(func: Any, arguments: dict[str, Any], a: str = a, b: str = b) -> Any:
                return call(func, arguments | {a: arguments[b], b: arguments[a]})

            which = "the operands" if len(operands) == 2 else f"{a} and {b}"
            yield f"{which} of {name.lstrip('_')} swapped", swapped
    for key, value in operands.items():
        if name in _PRODUCTS and len(value.shape) > 1 and value.shape[-1] == value.shape[-2] > 1:
            place = "first" if key == list(operands)[-2] else "second"
            yield f"the {place} operand of {name} transposed", _editing(key, lambda x: x.mT)
    if name in ("cat", "stack") and len(step.arguments["tensors"]) > 1:
        yield f"the parts of {name} in reverse order", _editing("tensors", lambda xs: xs[::-1])
    if name in ("split", "split_with_sizes", "unbind") and len(step.results) in (2, 3, 4):
        for i, j in itertools.combinations(range(len(step.results)), 2):

            def exchanged(func: Any, arguments: dict[str, Any], i: int = i, j: int = j) -> Any:
                parts = list(call(func, arguments))
                parts[i], parts[j] = parts[j], parts[i]
                return parts

            yield f"parts {i} and {j} of {name} swapped", exchanged


def _other_settings(step: Step, name: str) -> Iterator[tuple[str, Rewrite]]:
    for key, value in step.arguments.items():
        others: Sequence[Any] = ()
        if type(value) is bool and key in ("is_causal", "largest", "descending"):
            others = [not value]
        elif key == "correction":
            value = 1 if value is None else value
            others = [1 - value]
        elif key == "reduction" and value in (1, 2):
            yield "a sum for a mean, or a mean for a sum", _setting(reduction=3 - value)
        elif type(value) is int and key in _WHOLE_NUMBERS:
            others = sorted({value - 1, value + 1, value // 2, 2 * value} - {value})
        elif type(value) is int and key == "dim" and name in _AXES:
            rank = len(step.results[0].shape)
            others = [axis for axis in range(rank) if axis != value % max(rank, 1)]
        label = step.names.get(value, key) if others and key == "other" else key
        label = f"the constant of {name}" if label == "other" else label
        yield from (
            (f"{label} = {other}, not {value}", _setting(**{key: other})) for other in others
        )


def _without_last(count: int, axis: int, x: Tensor) -> Tensor:
    x = x.clone()
    x.narrow(axis, x.shape[axis] - count, count).zero_()
    return x


def _cut_short(step: Step, name: str) -> Iterator[tuple[str, Rewrite]]:
    if name in _PRODUCTS:
        key, axis = [key for key, value in step.arguments.items() if _is_tensor(value)][-2], -1
    elif name in ("sum", "mean") and step.arguments["self"].shape:
        key, axis = "self", (step.arguments.get("dim") or [-1])[-1]
    else:
        return
    terms = step.arguments[key].shape[axis]
    for count in sorted({1, *(terms % lanes for lanes in _LANES), *_LANES}):
        if 0 < count < terms:
            edit = functools.partial(_without_last, count, axis)
            yield f"the last {count} of the {terms} terms of {name} left out", _editing(key, edit)


def _narrowed(step: Step, name: str) -> Iterator[tuple[str, Rewrite]]:
    def rounded(dtype: torch.dtype, func: Any, arguments: dict[str, Any]) -> Tensor:
        result = call(func, arguments)
        run = torch.utils._python_dispatch._get_current_dispatch_mode()
        assert isinstance(run, Run)
        with outside_run():
            return Wide(exactly_rounded(run, result, dtype), result.dtype)

    single = len(step.results) == 1 and not step.func._schema.is_mutable
    if single and step.results[0].dtype == torch.float32:
        for dtype in SIXTEEN_BITS:
            text = f"the result of {name.lstrip('_')} rounded to {str(dtype)[6:]}"
            yield text, functools.partial(rounded, dtype)


def _constants(step: Step, name: str) -> Iterator[tuple[str, str, float]]:
    """Each argument that holds a real number: its name there, the user's name, and its value."""
    for key, value in step.arguments.items():
        if key == "scale" and value is None and "query" in step.arguments:
            value = step.arguments["query"].shape[-1] ** -0.5
        is_operand = key in ("other", "self", "min", "max", "exponent")
        if type(value) is int and is_operand and step.results[0].dtype.is_floating_point:
            value = float(value)
        if type(value) is float and abs(value) < 1e30 and key != "dropout_p":
            unnamed = f"the constant of {name}" if key in ("other", "self", "s") else key
            yield key, step.names.get(value, unnamed), value


_UNFITTED = {
    "other_op": _swapped_ops,
    "op_dropped": _dropped_ops,
    "operand_order": _reordered,
    "constant": _other_settings,
    "sum_cut_short": _cut_short,
    "narrow_intermediate": _narrowed,
}
_LAYOUT = ("clone", "_unsafe_view", "_to_copy", "expand", "detach", "copy")


def _fixed(cause: str, text: str, changes: Changes, line: str) -> Neighbour:
    return Neighbour(cause, lambda _: text, lambda _: changes, line)


def _of_site(steps: list[Step], where: str, small_error: bool) -> Iterator[Neighbour]:
    step = steps[0]
    name, line = op_name(step.func).removesuffix("_"), step.line + where
    only_moves = step.func.is_view or name in _LAYOUT
    for cause, variants in _UNFITTED.items():
        if only_moves and cause not in ("operand_order", "other_op"):
            continue
        if cause != "narrow_intermediate" or small_error:
            for text, rewrite in variants(step, name):
                yield _fixed(cause, text, dict.fromkeys(steps, rewrite), line)
    for key, label, value in _constants(step, name):
        yield Neighbour(
            "constant",
            functools.partial(lambda a, b, number: f"{a} = {number:g}, not {b:g}", label, value),
            functools.partial(lambda k, number: dict.fromkeys(steps, _setting(**{k: number})), key),
            line,
            start=value,
            guesses=(value / 2, 2 * value),
        )


def _replacing(trace: Trace, replacements: dict[Hashable, Callable[[Tensor], Tensor]]) -> Changes:
    """Of inputs and weights, by their memory, wherever they are read."""

    def replace(tensor: Tensor) -> Tensor:
        edit = replacements.get(memory_of(tensor))
        return tensor if edit is None else edit(tensor)

    def rewrite(step: Step, func: Any, arguments: dict[str, Any]) -> Any:
        own = {key for key, value in step.arguments.items() if any(True for _ in tensors_in(value))}
        return call(func, arguments | {key: each_tensor(replace, arguments[key]) for key in own})

    return {
        step: functools.partial(rewrite, step)
        for step in trace.steps
        if any(memory_of(tensor) in replacements for tensor in tensors_in(step.arguments))
    }


def _same_kind(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and a.dtype == b.dtype and memory_of(a) != memory_of(b)


def _base_of(tensor: Tensor) -> float | None:
    """b, if element i of n is b^(-i/n), as the frequencies of position encodings are."""
    if tensor.ndim != 1 or len(tensor) < 2 or not tensor.is_floating_point() or tensor[0] != 1:
        return None
    if not 0 < tensor[-1] < 1:
        return None
    base = float(tensor[-1]) ** (len(tensor) / (1 - len(tensor)))
    powers = base ** -(torch.arange(len(tensor)) / len(tensor))
    return float(f"{base:.5g}") if torch.allclose(powers, tensor.float(), 1e-4, 0) else None


def _of_leaves(trace: Trace, weights: dict[str, Tensor]) -> Iterator[Neighbour]:
    leaves: dict[Hashable, tuple[Tensor, str, str]] = {}
    by_memory = {memory_of(tensor): name for name, tensor in weights.items()}
    for step in trace.steps:
        for tensor in tensors_in(step.arguments):
            memory = memory_of(tensor)
            name = by_memory.get(memory) or step.names.get(("memory", memory))
            if name and memory not in leaves:
                leaves[memory] = (tensor, name, step.line)

    def reading(other: Tensor) -> Callable[[Tensor], Tensor]:
        return lambda tensor: other.reshape(tensor.shape)

    for (a, a_name, line), (b, b_name, _) in itertools.combinations(leaves.values(), 2):
        if _same_kind(a, b):
            changes = _replacing(trace, {memory_of(a): reading(b), memory_of(b): reading(a)})
            yield _fixed("operand_order", f"{a_name} and {b_name} swapped", changes, line)
    for memory, (tensor, name, line) in leaves.items():
        kind = name.rpartition(".")[2]
        siblings = [n for n in weights if n.endswith(kind) and _same_kind(weights[n], tensor)]
        place = list(weights).index(name) if name in weights else None
        if place is not None:
            siblings.sort(key=lambda other: abs(list(weights).index(other) - place))
            for other in siblings[:_MOST_SIBLINGS]:
                changes = _replacing(trace, {memory: reading(weights[other])})
                yield _fixed("other_weight", f"{other} in place of {name}", changes, line)
        if base := _base_of(tensor):
            yield from _of_frequencies(trace, memory, name, base, line)


def _of_frequencies(
    trace: Trace, memory: Hashable, name: str, base: float, line: str
) -> Iterator[Neighbour]:
    def rebased(number: float, x: Tensor) -> Tensor:
        return x * (base / number) ** (torch.arange(len(x)) / len(x))

    yield Neighbour(
        "constant",
        lambda number: f"the base (theta) of {name} = {number:g}, not {base:g}",
        lambda number: _replacing(trace, {memory: functools.partial(rebased, number)}),
        line,
        start=base,
        guesses=[base * 10 ** (step / 2) for step in range(-6, 7) if step],
    )
    yield Neighbour(
        "constant",
        lambda number: f"{name} times {number:g}",
        lambda number: _replacing(trace, {memory: lambda x: x * number}),
        line,
        start=1,
        guesses=[2.0**-power for power in range(1, 6)],
    )


def neighbours(trace: Trace, weights: dict[str, Tensor], small_error: bool) -> Iterator[Neighbour]:
    """The last ops' first. `weights` has the whole model's, by name."""
    sites: dict[Hashable, list[Step]] = defaultdict(list)
    for step in trace.steps:
        if step.results:
            numbers = [value for value in step.arguments.values() if type(value) is float]
            sites[(step.site, *numbers)].append(step)
    if sites and isinstance(trace.output, Slot) and trace.output.dtype.is_floating_point:
        last = trace.steps[-1]

        def scaled(number: float, func: Any, arguments: dict[str, Any]) -> Any:
            return each_tensor(
                lambda y: y.mul_(number) if func._schema.is_mutable else y * number,
                call(func, arguments),
            )

        yield Neighbour(
            "output_factor",
            lambda number: f"its output times {number:g}",
            lambda number: {last: functools.partial(scaled, number)},
            start=1,
        )
    yield from _of_leaves(trace, weights)
    for steps in reversed(sites.values()):
        yield from _of_site(steps, "", small_error)
        for turn, step in enumerate(steps if 1 < len(steps) <= _MOST_CALLS_TRIED_ALONE else []):
            yield from _of_site([step], f", call {turn + 1} of {len(steps)}", small_error)
