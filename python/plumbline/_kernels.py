"""Users' functions as back ends."""

from __future__ import annotations

import difflib
import functools
import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from plumbline._arguments import FINITE, arguments_by_op
from plumbline._backend import Call, Operands, PlannedKernel
from plumbline._errors import InputError

Function = TypeVar("Function", bound=Callable[..., Any])

_DTYPES = ("fp32", "fp16", "bf16")


def _require_known(kind: str, name: str, known: Iterable[str]) -> None:
    if name not in known:
        nearest = difflib.get_close_matches(name, known, n=1, cutoff=0)[0]
        raise InputError(
            f"unknown {kind} '{name}'; the nearest is '{nearest}' (known: {', '.join(known)})"
        )


@dataclass
class UserKernel:
    function: Callable[..., Any]
    op: str
    backend: str
    cuda: bool
    peer: bool
    rounding: str
    dtypes: Sequence[str]
    accepts: Sequence[str] = ()
    named: dict[str, bool] = field(default_factory=dict)  # its arguments: whether with a default

    def __post_init__(self) -> None:
        self._arguments = arguments_by_op()[self.op]
        required, opt_ins = self._arguments.required.split(), self._arguments.accepts
        for accepted in self.accepts:
            if not opt_ins:
                ops = (op for op, arguments in arguments_by_op().items() if arguments.accepts)
                raise InputError(f"`accepts` is only for {', '.join(ops)}")
            _require_known("entry of accepts", accepted, opt_ins)
            required += [name for name in opt_ins[accepted].split() if name not in required]
        self._returns = self._arguments.returns.split()
        known = [*required, *self._arguments.optional.split(), *{"out"} & {*self._returns}]
        for name, parameter in inspect.signature(self.function).parameters.items():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                continue
            has_default = parameter.default is not parameter.empty
            if name not in known and not has_default and name in " ".join(opt_ins.values()).split():
                raise InputError(f"a kernel gets {name} only with `accepts`: {', '.join(opt_ins)}")
            if name in known or not has_default:
                _require_known(f"argument of {self.op}", name, known)
                self.named[name] = has_default
        if missing := [name for name in required if name not in self.named]:
            raise InputError(f"a kernel for {self.op} must take {', '.join(missing)}")

    def refusal(self, dtype: str, shapes: Operands, in_use: list[str]) -> str | None:
        if dtype not in self.dtypes:
            return f"it takes only {', '.join(self.dtypes)}"
        for name in filter(self._arguments.refused.__contains__, in_use):
            return self._arguments.refused[name]
        absent = [name.removeprefix("no_") for name in in_use if name.startswith("no_")]
        for name in (name for name in absent if not self.named.get(name, True)):
            return f"the case has no {name}, and the function no default for it"
        needed = [name for name in in_use if name not in self.accepts and name[3:] not in absent]
        needed += [name for name in self._arguments.needs(shapes) if name not in needed]
        missing = [name for name in needed if name not in self.named]
        return f"it takes no {', '.join(missing)}" if missing else None

    def plan(self, operands: Operands, stream: int | None) -> PlannedKernel:
        calls = [self._call(each) for each in self._arguments.calls(operands)]
        name = getattr(self.function, "__name__", self.op)
        return PlannedKernel(name, self.rounding, lambda: (name, calls), stream)

    def _call(self, operands: Operands) -> Call:
        """A window, soft-cap or limit of 0 is none."""
        zero_is_none = ("window", "softcap", "limit")
        given = {k: v for k, v in operands.items() if k not in zero_is_none or v > 0}
        given |= {name: name in operands for name in self._returns if name != "out"}
        arguments = {
            name: given.get(name)
            for name, has_default in self.named.items()
            if name in given or not has_default
        }
        returned = [name for name in self._returns if name != "out" or name not in self.named]
        outputs = [operands[name] for name in returned if name in operands]
        return Call(functools.partial(self.function, **arguments), outputs)


class UserBackend:
    """The kernels that share a name."""

    def __init__(self, kernels: Sequence[UserKernel]) -> None:
        self.name = kernels[0].backend
        self.cuda, self.peer = kernels[0].cuda, kernels[0].peer
        self._kernels = {kernel.op: kernel for kernel in kernels}
        if any((kernel.cuda, kernel.peer) != (self.cuda, self.peer) for kernel in kernels):
            raise InputError(f"the kernels named '{self.name}' differ in `device` or in `peer`")
        if len(self._kernels) < len(kernels):
            raise InputError(f"two kernels for the same op are both named '{self.name}'")

    def implements(self, op: str) -> bool:
        return op in self._kernels

    def needs_finite_slots(self, op: str) -> bool:
        return FINITE in self._kernels[op].accepts

    def refusal(self, op: str, dtype: str, shapes: Operands, in_use: list[str]) -> str | None:
        return self._kernels[op].refusal(dtype, shapes, in_use)

    def plan(self, op: str, operands: Operands, stream: int | None) -> PlannedKernel:
        return self._kernels[op].plan(operands, stream)


# While a plugin file runs, its kernels gather in the last of these lists.
collectors: list[list[UserKernel]] = []


def backends_of(kernels: Sequence[UserKernel]) -> list[UserBackend]:
    names = dict.fromkeys(kernel.backend for kernel in kernels)
    return [UserBackend([each for each in kernels if each.backend == name]) for name in names]


def kernel_of(function: Callable[..., Any]) -> UserKernel:
    found = getattr(function, "_plumbline_kernel", None)
    if not isinstance(found, UserKernel):
        raise InputError(f"{function!r} is not decorated with @plumbline.kernel")
    return found


def kernel(
    op: str,
    *,
    name: str | None = None,
    device: str = "cpu",
    rounding: str | Sequence[str] = "eager",
    dtypes: str | Sequence[str] = _DTYPES,
    peer: bool = False,
    accepts: str | Sequence[str] = (),
) -> Callable[[Function], Function]:
    """Offers a function of torch tensors as the back end `name`'s kernel for `op`.

    The function gets the arguments that it names, and a case that needs another is unsupported for
    it. `rounding` is "eager", "fused", "none" or a list of rounding points. A `peer` is timed
    even when wrong. `accepts` opts in to paged or quantised caches ("page_table", "q_lens", "int8",
    "fp8") and to a "wide_residual"; "only_finite_slots" opts out of NaN in unused cache slots.
    docs/ops.md lists each op's arguments.
    """
    from plumbline import _native

    if not isinstance(op, str):
        example = next(iter(arguments_by_op()))
        raise InputError(f'name the op, as in @plumbline.kernel("{example}")')
    _require_known("op", op, arguments_by_op())
    _require_known("device", device, ("cpu", "cuda"))
    accepted = re.findall(r"\w+", dtypes) if isinstance(dtypes, str) else list(dtypes)
    for dtype in accepted:
        _require_known("dtype", dtype, _DTYPES)
    opt_ins = re.findall(r"\w+", accepts) if isinstance(accepts, str) else list(accepts)
    points = rounding if isinstance(rounding, str) else "+".join(rounding) or "none"
    _native.validate_rounding(points)

    def decorate(function: Function) -> Function:
        backend = name or str(getattr(function, "__name__", op))
        described = UserKernel(
            function, op, backend, device == "cuda", peer, points, accepted, opt_ins
        )
        if collectors:
            collectors[-1].append(described)

        # A wrapper, so that one function can be offered under several names.
        @functools.wraps(function)
        def offered(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

        vars(offered)["_plumbline_kernel"] = described
        return offered  # type: ignore[return-value]

    return decorate
