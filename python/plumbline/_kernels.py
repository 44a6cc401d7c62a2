"""Users' functions as back ends."""

from __future__ import annotations

import functools
import inspect
import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from plumbline._arguments import FINITE, arguments_by_op
from plumbline._backend import Call, Operands, PlannedKernel
from plumbline._emulated.emulation import current_architecture
from plumbline._errors import InputError, require_known
from plumbline._layouts import Layout
from plumbline._verdict import rounding_text

Function = TypeVar("Function", bound=Callable[..., Any])

_DTYPES = ("fp32", "fp16", "bf16")
_OWN_LAYOUT = "bthd"
_AS_IT_IS = Layout(lambda operands: (operands, lambda: None))
_MOST_SETTINGS = 256


@dataclass
class UserKernel:
    function: Callable[..., Any]
    op: str
    backend: str
    device: str
    peer: bool
    rounding: str
    dtypes: Sequence[str]
    accepts: Sequence[str] = ()
    layout: str | None = None
    in_place: Mapping[str, str] = field(default_factory=dict)  # the output that each input becomes
    prepare: Callable[..., Any] | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    named: dict[str, bool] = field(default_factory=dict)  # its arguments: whether with a default

    def __post_init__(self) -> None:
        self._arguments = arguments_by_op()[self.op]
        required, opt_ins = self._arguments.required.split(), self._arguments.accepts
        for accepted in self.accepts:
            if not opt_ins:
                ops = (op for op, arguments in arguments_by_op().items() if arguments.accepts)
                raise InputError(f"`accepts` is only for {', '.join(ops)}")
            require_known("entry of accepts", accepted, opt_ins)
            required += [name for name in opt_ins[accepted].split() if name not in required]
        if self.layout is not None:
            require_known(
                f"layout of {self.op}", self.layout, [_OWN_LAYOUT, *self._arguments.layouts]
            )
        self._layout = self._arguments.layouts.get(self.layout or "", _AS_IT_IS)
        self._returns = self._arguments.returns.split()
        required += [*self._layout.requires.split(), *self.in_place, *self.parameters]
        required += ["prepared"] if self.prepare else []
        known = [*required, *self._arguments.optional.split(), *{"out"} & {*self._returns}]
        known += self._layout.offers.split()
        self._validate_options(known)
        for name, parameter in inspect.signature(self.function).parameters.items():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                continue
            has_default = parameter.default is not parameter.empty
            if name not in known and not has_default and name in " ".join(opt_ins.values()).split():
                raise InputError(f"a kernel gets {name} only with `accepts`: {', '.join(opt_ins)}")
            if name in known or not has_default:
                require_known(f"argument of {self.op}", name, known)
                self.named[name] = has_default
        if missing := [name for name in required if name not in self.named]:
            raise InputError(f"a kernel for {self.op} must take {', '.join(missing)}")

    def _validate_options(self, known: list[str]) -> None:
        own = f"{self._arguments.required} {self._arguments.optional}".split()
        for name, output in self.in_place.items():
            require_known(f"input of {self.op}", name, own)
            require_known(f"output of {self.op}", output, self._returns)
        if clashes := set(self.parameters) & {*own, *self._returns, "prepared"}:
            raise InputError(f"the parameter {min(clashes)} is an argument of {self.op} already")
        for name in inspect.signature(self.prepare).parameters if self.prepare else ():
            require_known(
                "argument of prepare", name, [each for each in known if each != "prepared"]
            )

    def refusal(self, dtype: str, shapes: Operands, in_use: list[str]) -> str | None:
        for name in filter(self._layout.refuses.split().__contains__, in_use):
            return f"the layout {self.layout} has no place for {name}"
        in_use = [name for name in in_use if name not in self._layout.absorbs.split()]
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

    def plan(self, operands: Operands, stream: int | None, arch: str) -> PlannedKernel:
        name = getattr(self.function, "__name__", self.op)

        def bind() -> tuple[str, list[Call]]:
            return name, [self._call(each) for each in self._arguments.calls(operands)]

        copies = self._layout is not _AS_IT_IS or self.in_place or self.prepare
        binding = bind if copies else functools.cache(bind)
        return PlannedKernel(name, self.rounding, binding, stream, arch)

    def _prepared(self, given: Operands) -> Any:
        """It is not timed, so of the activations it sees the shapes alone, and cannot do the op."""
        import torch

        from plumbline import _native

        assert self.prepare is not None
        weights = _native.op_fields()[self.op][3]
        arguments: Operands = {
            name: given.get(name) for name in inspect.signature(self.prepare).parameters
        }
        for name, value in arguments.items():
            is_activation = torch.is_tensor(value) and value.dtype != torch.int32
            if is_activation and name not in weights:
                arguments[name] = torch.empty_like(value, device="meta")
        return self.prepare(**arguments)

    def _call(self, operands: Operands) -> Call:
        """A window, soft-cap or limit of 0 is none."""
        zero_is_none = ("window", "softcap", "limit")
        operands, convert_back = self._layout.convert(operands)
        given = {k: v for k, v in operands.items() if k not in zero_is_none or v > 0}
        given |= {name: name in operands for name in self._returns if name != "out"}
        given |= self.parameters
        overwritten = {name: given[name].clone() for name in self.in_place if name in given}
        given |= overwritten
        if self.prepare:
            given["prepared"] = self._prepared(given)
        arguments = {
            name: given.get(name)
            for name, has_default in self.named.items()
            if name in given or not has_default
        }
        returned = [name for name in self._returns if name != "out" or name not in self.named]
        returned = [name for name in returned if name not in self.in_place.values()]
        outputs = [operands[name] for name in returned if name in operands]

        def finish() -> None:
            for name, tensor in overwritten.items():
                operands[self.in_place[name]].copy_(tensor)
            convert_back()

        return Call(functools.partial(self.function, **arguments), outputs, finish=finish)


class UserBackend:
    """The kernels that share a name."""

    def __init__(self, kernels: Sequence[UserKernel], emulate: bool, arch: str) -> None:
        self.name = kernels[0].backend
        device, self.peer = kernels[0].device, kernels[0].peer
        self.cuda = device == "cuda" and not emulate
        is_emulated = device != "cpu" and not self.cuda
        self.emulated_arch = (arch or current_architecture()) if is_emulated else ""
        self._kernels = {kernel.op: kernel for kernel in kernels}
        if any((kernel.device, kernel.peer) != (device, self.peer) for kernel in kernels):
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
        return self._kernels[op].plan(operands, stream, self.emulated_arch)


# While a plugin file runs, its kernels gather in the last of these lists.
collectors: list[list[UserKernel]] = []


def backends_of(
    kernels: Sequence[UserKernel], emulate: bool = False, arch: str = ""
) -> list[UserBackend]:
    """The last two are those of --emulate and --cuda-arch."""
    names = dict.fromkeys(kernel.backend for kernel in kernels)
    groups = ([each for each in kernels if each.backend == name] for name in names)
    return [UserBackend(group, emulate, arch) for group in groups]


def _settings(parameters: Mapping[str, Sequence[Any]]) -> dict[str, dict[str, Any]]:
    """Each combination of the values, by what it adds to the back end's name."""
    for name, values in parameters.items():
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise InputError(f"the parameter {name} needs a list of values")
    if math.prod(map(len, parameters.values())) > _MOST_SETTINGS:
        raise InputError(f"the parameters have more than {_MOST_SETTINGS} combinations")
    settings = {}
    for values in itertools.product(*parameters.values()):
        setting = dict(zip(parameters, values, strict=True))
        spelled = ";".join(f"{name}={value}" for name, value in setting.items())
        settings[f"[{spelled}]" if setting else ""] = setting
    return settings


def kernels_of(function: Callable[..., Any]) -> list[UserKernel]:
    """One for each setting of its parameters."""
    found = getattr(function, "_plumbline_kernels", None)
    if not isinstance(found, list):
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
    layout: str | None = None,
    in_place: str | Mapping[str, str] | None = None,
    prepare: Callable[..., Any] | None = None,
    parameters: Mapping[str, Sequence[Any]] | None = None,
) -> Callable[[Function], Function]:
    """Offers a function of torch tensors as the back end `name`'s kernel for `op`.

    The function gets the arguments that it names, and a case that needs another is unsupported for
    it. `device` is "cpu", "cuda", or "cuda-emulated" for CPU tensors inside `plumbline.emulate`.
    `rounding` is "eager", "fused", "none" or a list of rounding points. A `peer` is timed
    even when wrong. `accepts` opts in to paged or quantised caches ("page_table", "q_lens", "int8",
    "fp8"), to a "wide_residual" and to weight formats, by their names; "only_finite_slots" opts out
    of NaN in unused cache slots. docs/ops.md lists each op's arguments.

    `layout` is "bhtd" or "packed". `in_place` names the input that it overwrites with the op's
    first output, or maps inputs to outputs. `prepare` runs untimed, and its result is the argument
    `prepared`. Each combination of the values of `parameters` is a back end of its own. The
    function raises NotImplementedError to decline a case.
    """
    if not isinstance(op, str):
        example = next(iter(arguments_by_op()))
        raise InputError(f'name the op, as in @plumbline.kernel("{example}")')
    require_known("op", op, arguments_by_op())
    require_known("device", device, ("cpu", "cuda", "cuda-emulated"))
    accepted = re.findall(r"\w+", dtypes) if isinstance(dtypes, str) else list(dtypes)
    for dtype in accepted:
        require_known("dtype", dtype, _DTYPES)
    opt_ins = re.findall(r"\w+", accepts) if isinstance(accepts, str) else list(accepts)
    points = rounding_text(rounding)
    if isinstance(in_place, str):
        in_place = {in_place: arguments_by_op()[op].returns.split()[0]}
    options = (device, peer, points, accepted, opt_ins, layout, in_place or {}, prepare)
    settings = _settings(parameters or {})

    def decorate(function: Function) -> Function:
        backend = name or str(getattr(function, "__name__", op))
        described = [
            UserKernel(function, op, backend + suffix, *options, setting)
            for suffix, setting in settings.items()
        ]
        if collectors:
            collectors[-1] += described

        # A wrapper, so that one function can be offered under several names.
        @functools.wraps(function)
        def offered(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

        vars(offered)["_plumbline_kernels"] = described
        return offered  # type: ignore[return-value]

    return decorate
