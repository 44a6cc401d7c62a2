"""Users' functions as back ends."""

from __future__ import annotations

import difflib
import functools
import inspect
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from plumbline._backend import Call, Operands, PlannedKernel
from plumbline._errors import InputError

Function = TypeVar("Function", bound=Callable[..., Any])

_DTYPES = ("fp32", "fp16", "bf16")

# Per op: the arguments that a function must name, and those that it may.
_ARGUMENTS = {
    "attention": (
        "q k v",
        "scale causal window softcap sinks mask kv_lens kv_starts vanilla lse",
    ),
    "rope": ("x positions inv_freq", "interleaved amplitude"),
    "rmsnorm": ("x weight eps", "residual weight_offset"),
    "linear": ("x weight", "bias"),
    "embedding": ("ids table", ""),
    "gated_activation": ("gate up", "activation"),
    "add": ("a b", ""),
    "top_k": ("logits k", ""),
    "route_weights": ("logits choices", "expert_scales renormalise"),
    "experts": (
        "x choices weights gate_up down",
        "gate_up_bias down_bias gate_up_scales down_scales activation interleaved limit alpha "
        "up_offset",
    ),
    "cache_append": ("k v k_out v_out cache_offsets", ""),
    "hadamard": ("x order", ""),
    "attention_backward": (
        "q k v dout",
        "out lse scale causal window softcap kv_lens kv_starts",
    ),
    "rope_backward": ("dout positions inv_freq", "interleaved amplitude"),
    "rmsnorm_backward": ("x weight dout eps", "dsum weight_offset"),
    "linear_backward": ("x weight dout", "dbias"),
    "gated_activation_backward": ("gate up dout", "activation"),
    "scale": ("x factor", "weight softcap"),
    "all_reduce": ("parts", ""),
}
# What a backward function returns, in this order, of those that the case has.
_GRADIENTS = ("dq", "dk", "dv", "dx", "dweight", "dbias", "dgate", "dup")

# These change what k and v mean, so a function must opt in: an older one may have an argument of
# the same name for another purpose. With each, the arguments that the function then needs.
_CACHES = {"page_table": "page_table", "int8": "k_scales v_scales", "fp8": "k_scales v_scales"}
# Not an operand but a limit: no case has NaN in the cache slots that no sequence owns.
_FINITE = "only_finite_slots"
_OPT_INS = {
    "attention": _CACHES | {"q_lens": "q_lens", _FINITE: ""},
    "attention_backward": {_FINITE: ""},
    "cache_append": _CACHES,
    "rmsnorm": {"wide_residual": ""},
    "add": {"wide_residual": ""},
}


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
        required, optional = (names.split() for names in _ARGUMENTS[self.op])
        opt_ins = _OPT_INS.get(self.op, {})
        for accepted in self.accepts:
            if not opt_ins:
                raise InputError(f"`accepts` is only for {', '.join(_OPT_INS)}")
            _require_known("entry of accepts", accepted, opt_ins)
            required += [name for name in opt_ins[accepted].split() if name not in required]
        known = [*required, *optional, *([] if self.op.endswith("_backward") else ["out"])]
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
        if "cache_offsets" in in_use:
            return "a Python function cannot be fused with the cache append"
        needed = [name for name in in_use if name not in self.accepts]
        if self.op in ("attention", "attention_backward"):
            _, tokens, _, head_dim = shapes["q"]
            if shapes["causal"] and tokens > 1:  # a lone query is the last, and sees every key
                needed.append("causal")
            if not math.isclose(shapes["scale"], head_dim**-0.5, rel_tol=1e-7):
                needed.append("scale")
        missing = [name for name in needed if name not in self.named]
        return f"it takes no {', '.join(missing)}" if missing else None

    def plan(self, operands: Operands, stream: int | None) -> PlannedKernel:
        if self.op == "rope":
            rotated = [name for name in "qk" if name in operands]
            calls = [
                self._call(operands | {"x": operands[name], "out": operands[f"{name}_out"]})
                for name in rotated
            ]
        elif self.op == "top_k":
            choices = operands["choices"]
            calls = [self._call(operands | {"k": choices.shape[1], "out": choices})]
        elif self.op == "route_weights":
            calls = [self._call(operands | {"out": operands["weights"]})]
        elif self.op == "rope_backward":
            calls = [
                self._backward_call(operands | {"dout": operands[f"{name}_out"]}, [name])
                for name in ("dq", "dk")
                if name in operands
            ]
        elif self.op.endswith("_backward"):
            calls = [self._backward_call(operands, _GRADIENTS)]
        else:
            calls = [self._call(operands)]
        name = getattr(self.function, "__name__", self.op)
        return PlannedKernel(name, self.rounding, lambda: (name, calls), stream)

    def _bound(self, operands: Operands, **flags: bool) -> Callable[[], Any]:
        """A window, soft-cap or limit of 0 is none. Each flag asks for an optional result."""
        zero_is_none = ("window", "softcap", "limit")
        given = {k: v for k, v in operands.items() if k not in zero_is_none or v > 0} | flags
        arguments = {
            name: given.get(name)
            for name, has_default in self.named.items()
            if name in given or not has_default
        }
        return functools.partial(self.function, **arguments)

    def _backward_call(self, operands: Operands, gradients: Sequence[str]) -> Call:
        outputs = [operands[name] for name in gradients if name in operands]
        return Call(self._bound(operands, dbias="dbias" in operands), outputs)

    def _call(self, operands: Operands) -> Call:
        returned = [name for name in ("out", "lse", "sum") if name in operands]
        if "out" in self.named:
            returned.remove("out")
        outputs = [operands[name] for name in returned]
        return Call(self._bound(operands, lse="lse" in operands), outputs)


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
        return _FINITE in self._kernels[op].accepts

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
    docs/python.md lists each op's arguments.
    """
    from plumbline import _native

    if not isinstance(op, str):
        raise InputError('name the op, as in @plumbline.kernel("attention")')
    _require_known("op", op, _ARGUMENTS)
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
