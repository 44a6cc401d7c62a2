"""How each ATen op errs. An op that is in none of these tables is decomposed, or else named."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from plumbline._errors import InputError
from plumbline._simulated import decisions, row_ops, sums
from plumbline._simulated.composites import COMPOSITES
from plumbline._simulated.precision import NO_NOISE, SIXTEEN_BITS, Noise, U, format_of
from plumbline._simulated.run import Handler, Run
from plumbline._simulated.wide import (
    Wide,
    each_tensor,
    is_inexact,
    named_arguments,
    narrowed,
    nominal_dtype,
    op_name,
    tensors_in,
    wide_dtype,
    wrapped,
)

aten = torch.ops.aten

# These pick from their first argument, so a weight need not be widened first.
_PICKING = "embedding gather index index_select _unsafe_index masked_select take"
# These move, select or test values.
_EXACT = """
    _assert_async _assert_scalar _local_scalar_dense _unique2 all amax amin aminmax any cat clamp
    clamp_max clamp_min clone complex conj_physical constant_pad_nd copysign count_nonzero
    diag_embed diagonal_backward diagonal_scatter equal eye fill flip fmax fmin im2col index_copy
    index_fill is_same_size isin isinf isnan isneginf isposinf lift_fresh_copy logical_and
    logical_not logical_or logical_xor masked_fill masked_scatter max maximum
    max_pool2d_with_indices max_pool2d_with_indices_backward max_pool3d_with_indices
    adaptive_max_pool2d adaptive_max_pool3d median min minimum neg new_ones new_zeros nonzero ones
    ones_like pixel_shuffle pixel_unshuffle reflection_pad1d reflection_pad2d reflection_pad3d relu
    repeat repeat_interleave replication_pad1d replication_pad2d replication_pad3d roll scatter
    select_backward select_scatter slice_backward slice_scatter stack tril tril_indices triu
    triu_indices unique_consecutive unique_dim upsample_nearest1d upsample_nearest2d
    upsample_nearest3d where zero zeros zeros_like _efficientzerotensor allclose
    as_strided_scatter cummax cummin nanmedian nonzero_static _conj_physical"""
_UNINITIALISED = "empty empty_like empty_strided empty_permuted new_empty new_empty_strided"
_UNDECLARED_VIEWS = "_unsafe_view unsafe_split unsafe_split_with_sizes"

_APPROXIMATE = Noise(relative=1.5, shared=0.5)
# Fast forms of these have an absolute error where the result is small.
_NEAR_ZERO = Noise(relative=1.5, absolute=1, shared=0.5)
_EXPONENTIAL = Noise(relative=1.5, by_exponent=0.5, shared=0.5)
POINTWISE = {
    name: noise
    for names, noise in {
        "add sub rsub mul full full_like new_full scalar_tensor arange linspace": NO_NOISE,
        "div reciprocal sqrt": Noise(relative=0.7),  # may be a product with a reciprocal
        "rsqrt tan asin acos atan atan2 asinh acosh atanh expm1 log1p hypot erfinv": _APPROXIMATE,
        "log log2 log10 sin cos tanh lgamma digamma polar angle": _NEAR_ZERO,
        "erf erfc": Noise(relative=1.5, absolute=2.5),  # Abramowitz and Stegun's, as torch has it
        "exp exp2 pow sigmoid sinh cosh": _EXPONENTIAL,
    }.items()
    for name in names.split()
}
_ADDITIONS = ("add", "sub", "rsub")


def _view(run: Run, func: Any, args: Any, kwargs: Any) -> Any:
    if run.is_stored(args[0]):
        return func(*args, **kwargs)
    return wrapped(func(run.widened(args[0]), *args[1:], **kwargs), args[0].dtype)


def _conjugate(run: Run, _func: Any, args: Any, kwargs: Any) -> Any:
    """A copy, since the ops that a run computes would overlook a view's flag."""
    return _exact(run, aten._conj_physical.default, args, kwargs)


def _reshape_in_place(run: Run, func: Any, args: Any, kwargs: Any) -> Any:
    if not isinstance(args[0], Wide):
        return func(*each_tensor(narrowed, args), **kwargs)
    exact = func(*each_tensor(run.widened, args), **kwargs)
    reshaped = Wide(exact, args[0].dtype)
    with torch._C._DisableTorchDispatch():
        args[0].data = reshaped
    return args[0]


def _bits(run: Run, func: Any, args: Any, kwargs: Any) -> Any:
    """A view in another dtype shows the bits that the tensor would have."""
    x, dtype = args
    if x.dtype == dtype:
        return _view(run, aten.alias.default, (x,), {})
    if not run.is_stored(x):
        x = decisions.exactly_rounded(run, x, x.dtype).to(x.dtype)
    return func(x, dtype)


def _exact(run: Run, func: Any, args: Any, kwargs: Any) -> Any:
    return wrapped(*run.compute(func, args, kwargs))


def _uninitialised(run: Run, func: Any, args: Any, kwargs: Any) -> Any:
    result, dtype = run.compute(func, args, kwargs)
    return wrapped(result.zero_(), dtype)


def _picking(run: Run, func: Any, args: Any, kwargs: Any) -> Any:
    if run.is_stored(args[0]) and args[0].is_cpu:
        return func(*args, **kwargs)
    return _exact(run, func, args, kwargs)


def _cast(run: Run, func: Any, args: Any, kwargs: Any) -> Any:
    x, dtype = args[0], kwargs.get("dtype") or args[0].dtype
    if not is_inexact(dtype):
        return decisions.stepwise(run, func, args, kwargs)
    if dtype.itemsize == 1:  # so coarse that it is what the reference means, and no mere rounding
        return Wide(decisions.exactly_rounded(run, x, dtype), dtype)
    layout = kwargs.get("memory_format") or torch.preserve_format
    exact = run.widened(x).to(wide_dtype(dtype), copy=True, memory_format=layout)
    if is_inexact(x.dtype) and format_of(x.dtype)[0] >= format_of(dtype)[0]:
        return Wide(exact, dtype)
    return Wide(run.rounded(exact, dtype), dtype)


def _is_residual_sum(run: Run, name: str, args: Any, dtype: torch.dtype) -> bool:
    """Even a fused kernel may store the sum of two inputs, and go on from what it stored."""
    if name != "add" or run.precision.every_op or dtype not in SIXTEEN_BITS:
        return False
    return all(isinstance(x, Tensor) and run.is_stored(x) for x in args)


def _pointwise(run: Run, func: Any, args: Any, kwargs: Any) -> Any:
    name, dtype = op_name(func), nominal_dtype(args, kwargs)
    noise = POINTWISE[name]
    if mode := kwargs.get("rounding_mode"):
        if not any(is_inexact(x.dtype) for x in tensors_in(args)):
            return decisions.stepwise(run, func, args, kwargs)
        with run.inside(func):
            return getattr(torch, mode)(torch.div(*args))
    if name == "pow" and isinstance(args[1], int | float) and args[1] == 2:
        noise = NO_NOISE
    elif run.rounder and name in (*_ADDITIONS, "mul", "div", "pow"):
        # torch rounds a constant to fp32 or, in a sum, to the tensor's dtype.
        to = run.precision.result_format(dtype if name in _ADDITIONS else torch.float32)
        args = [run.rounder.scalar(a, to) if type(a) is float else a for a in args]
    y, _ = run.compute(func, args, kwargs)
    if y.is_complex():  # its parts are sums of products, which may cancel
        noise = Noise(relative=1, absolute=float(y.abs().mean()) if y.numel() else 0)
    if run.jumps and run.rounder and name == "div" and isinstance(args[1], Tensor):
        y *= 1 + U * run.rounder.random.gauss(0, 1)  # by a reciprocal, an exact tie is a near one
    if run.rounder and run.precision.operands and _is_residual_sum(run, name, args, dtype):
        run.rounder.disturb(y, format_of(dtype))
    run.flops += y.numel() * is_inexact(y.dtype)
    return wrapped(run.rounded(y, dtype, noise), dtype)


def _absolute(run: Run, func: Any, args: Any, kwargs: Any) -> Any:
    y, dtype = run.compute(func, args, kwargs)
    return wrapped(run.rounded(y, dtype, _APPROXIMATE) if dtype.is_complex else y, dtype)


def _transform(run: Run, func: Any, args: Any, kwargs: Any) -> Any:
    """A fast Fourier transform spreads each stage's roundings over all of its results."""
    y, dtype = run.compute(func, args, kwargs)
    size = float(y.abs().square().mean().sqrt()) * math.sqrt(math.log2(y.numel() + 1))
    return wrapped(run.rounded(y, dtype, Noise(relative=2, absolute=size)), dtype)


def _in_place(run: Run, func: Any, args: Any, kwargs: Any) -> Any:
    """Computes as the op's pure form does, and stores that."""
    written = [a.name for a in func._schema.arguments if a.alias_info and a.alias_info.is_write]
    named = named_arguments(func, args, kwargs)
    targets = list(tensors_in([named[name] for name in written]))
    if not any(is_inexact(tensor.dtype) for tensor in tensors_in((args, kwargs))):
        for target in targets:
            run.writable(target)
        return func(*args, **kwargs)
    pure = getattr(aten, op_name(func).removesuffix("_"), None)
    has_pure_form = op_name(func).endswith("_") or all(name in kwargs for name in written)
    if not has_pure_form and func in decomposition_table:
        return _composite(decomposition_table[func], run, func, args, kwargs)
    if func.namespace != "aten" or pure is None or not has_pure_form:
        for target in targets:
            run.writable(target)
        results = _unmodelled(run, func, args, kwargs)
        return targets[0] if any(each.alias_info for each in func._schema.returns) else results
    with run.inside(func):
        if func is aten.copy_.default:
            results = args[1]
        else:
            results = pure(*args, **{k: v for k, v in kwargs.items() if k not in written})
        pairs = zip(targets, tensors_in(results), strict=False)
        values = [result.to(target.dtype) for target, result in pairs]
    for target, value in zip(targets, values, strict=True):
        if target.numel() == 0 < value.numel():
            _reshape_in_place(run, aten.resize_.default, (target, value.shape), {})
        run.writable(target).copy_(run.widened(value))
    return targets[0] if len(targets) == 1 else tuple(targets)


def _unmodelled(run: Run, func: Any, args: Any, kwargs: Any) -> Any:
    """Its results get one rounding, which is the least that it can have."""
    if not any(is_inexact(tensor.dtype) for tensor in tensors_in((args, kwargs))):
        return func(*args, **kwargs)
    name = str(func.overloadpacket)
    run.unmodelled.add(name)
    try:
        results, dtype = run.compute(func, args, kwargs)
    except RuntimeError as error:
        raise InputError(f"{name} has no error model, and fails in fp64: {error}") from error

    def rounded(y: Tensor) -> Tensor:
        return (
            run.rounded(y.to(wide_dtype(y.dtype), copy=True), dtype) if is_inexact(y.dtype) else y
        )

    return wrapped(each_tensor(rounded, results), dtype)


def _random(run: Run, func: Any, args: Any, kwargs: Any) -> Any:
    """Every run draws the same. Models draw one number for LayerDrop, and ignore it in eval()."""
    args, kwargs = each_tensor(lambda tensor: narrowed(tensor).clone(), (args, kwargs))
    results = func(*args, **kwargs)
    if any(tensor.ndim for tensor in tensors_in(results)):
        run.random_ops.add(str(func.overloadpacket))
    return results


def _composite(parts: Any, run: Run, func: Any, args: Any, kwargs: Any) -> Any:
    if func not in run.open_composites:
        with run.inside(func):
            result = parts(*args, **kwargs)
        if result is not NotImplemented:
            return result
    return _unmodelled(run, func, args, kwargs)


def _floating_composite(parts: Any, run: Run, func: Any, args: Any, kwargs: Any) -> Any:
    tensors = list(tensors_in((args, kwargs)))
    if tensors and not any(is_inexact(tensor.dtype) for tensor in tensors):
        return func(*args, **kwargs)
    return _composite(parts, run, func, args, kwargs)


_HANDLERS: dict[str, Handler] = {
    name: handler
    for names, handler in (
        (_EXACT, _exact),
        (_PICKING, _picking),
        (_UNINITIALISED, _uninitialised),
        (_UNDECLARED_VIEWS, _view),
        (" ".join(POINTWISE), _pointwise),
        ("_to_copy", _cast),
        ("abs", _absolute),
        ("_fft_r2c _fft_c2c _fft_c2r", _transform),
        (decisions.STEPWISE, decisions.stepwise),
        *sums.HANDLERS,
        *row_ops.HANDLERS,
    )
    for name in names.split()
}


def handler_of(func: Any) -> Handler:
    name = op_name(func)
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, func.name())
    if func.namespace in ("prim", "profiler") or name == "_assert_tensor_metadata":
        return lambda _run, _, args, kwargs: func(*each_tensor(narrowed, args), **kwargs)
    if func.namespace == "prims":
        return functools.partial(_composite, func.impl_aten)
    if func.namespace == "aten" and name in COMPOSITES and not func._schema.is_mutable:
        return functools.partial(_composite, COMPOSITES[name])
    if has_kernel("CompositeImplicitAutograd"):
        implicit = functools.partial(func._op_dk, torch._C.DispatchKey.CompositeImplicitAutograd)
        return functools.partial(_composite, implicit)
    if torch.Tag.nondeterministic_seeded in func.tags:
        return _random
    if torch.Tag.inplace_view in func.tags:
        return _reshape_in_place
    if func._schema.is_mutable:
        return _in_place
    if func.namespace != "aten":
        return _unmodelled
    if func is aten._conj.default:
        return _conjugate
    if func.is_view:
        return _bits if func is aten.view.dtype else _view
    if decisions.chooses(func):
        return decisions.choose
    if name in _HANDLERS:
        return _HANDLERS[name]
    if func in decomposition_table:
        return functools.partial(_floating_composite, decomposition_table[func])
    return _unmodelled
