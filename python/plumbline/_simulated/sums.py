"""The error of ops that add many terms.

An fp32 sum of n terms t with the result r is off by U sqrt(n/3 (r^2 + sum t^2)) in the worst order,
one term after another. Each of these ops is linear in each operand, so running it on their squares
gives sum t^2.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from plumbline._simulated.precision import Noise, U, format_of
from plumbline._simulated.run import Handler, Run
from plumbline._simulated.wide import (
    Wide,
    each_tensor,
    is_inexact,
    named_arguments,
    op_name,
    tensors_in,
    wrapped,
)

_WEIGHTS_AT_ONCE = 1 << 18  # in fp64 they stay in the cache
_TERMS_OF_A_PARTIAL_SUM = 64

# The number of terms, from the op's arguments and a result.
_Count = Callable[[Any, Tensor], float]


def _sum_noise(run: Run, terms: float) -> Noise:
    variance = terms / 3
    if run.precision.partial_sums and run.precision.narrow:
        roundoff = format_of(run.precision.narrow)[0] / U
        variance += math.ceil(terms / _TERMS_OF_A_PARTIAL_SUM) / 6 * roundoff**2
    deviation = math.sqrt(variance)
    drift = terms / 4 if run.precision.truncating else 0
    return Noise(relative=deviation, by_terms=deviation, shared=drift)


def _squared(tree: Any) -> Any:
    def square(x: Tensor) -> Tensor:
        return x.abs().square_() if x.is_complex() else x.square() if x.is_floating_point() else x

    return each_tensor(square, tree)


def _with_noise(run: Run, y: Tensor, dtype: torch.dtype, count: float, terms: Any) -> Tensor:
    noise = _sum_noise(run, count)
    if y.is_complex() and terms is not None:
        size = float(terms.mean().sqrt())
        noise, terms = Noise(noise.relative, absolute=noise.by_terms * size), None
    elif terms is not None and count > _TERMS_OF_A_PARTIAL_SUM:
        # Equal terms all round one way. Only for them does r^2 reach n times the sum of t^2.
        squares = y.square()
        terms = terms + squares.where(squares > terms * (count * (1 - 1e-9)), 0) * (count / 12)
    return run.rounded(y, dtype, noise, terms)


def _reduction(count_of: _Count, averages: bool = False) -> Handler:
    def handler(run: Run, func: Any, args: Any, kwargs: Any) -> Any:
        dtype = kwargs.get("dtype") or args[0].dtype
        args = each_tensor(run.widened, args)
        y, _ = run.compute(func, args, kwargs)
        if not is_inexact(y.dtype) or y.numel() == 0:
            return wrapped(y, dtype)
        count = max(count_of(args, y), 1)
        run.flops += args[0].numel()
        terms = None
        if run.rounder:
            real = {key: value for key, value in kwargs.items() if key != "dtype"}
            terms = func(*_squared(args), **real).double() / (count if averages else 1)
        return wrapped(_with_noise(run, y, dtype, count, terms), dtype)

    return handler


def _operand(run: Run, tensor: Tensor, count: float) -> Tensor:
    """As tensor cores would get it. An outer product, such as of positions, never goes there."""
    x = run.widened(tensor)
    precision = run.precision
    if run.rounder is None or not x.is_floating_point():
        return x
    if precision.operands and precision.narrow and count > 1 and not run.is_stored(tensor):
        if not (precision.every_op and tensor.dtype == precision.narrow):
            return run.rounder.disturb(x.clone(), format_of(precision.narrow))
    elif precision.tf32 and tensor.dtype.itemsize >= 4:
        return run.rounder.cut_to_tf32(x)
    return x


def _matrix_product(run: Run, _func: Any, args: Any, kwargs: Any) -> Any:
    a, b = args[:2]
    if not is_inexact(a.dtype):
        return a @ b
    dtype, count = args[2] if len(args) > 2 else a.dtype, a.shape[-1]
    left = _operand(run, a, count)
    left_squares: Any = _squared(left) if run.rounder else None

    def product(part: Tensor) -> tuple[Tensor, Any]:
        right = _operand(run, part, count)
        return left @ right, left_squares @ _squared(right) if run.rounder else None

    columns = max(_WEIGHTS_AT_ONCE // max(count, 1), min(len(left), 1024))
    if b.ndim == 2 and b.shape[1] > columns and run.is_stored(b):
        # Results that were kept apart would lie between the weights' copies, and pin the heap.
        y = left.new_empty(len(left), b.shape[1])
        squares = left_squares.new_empty(y.shape) if run.rounder else None
        for first in range(0, b.shape[1], columns):
            own = slice(first, first + columns)
            y[:, own], terms = product(b[:, own])
            if squares is not None:
                squares[:, own] = terms
    else:
        y, squares = product(b)
    if squares is not None and "start" in kwargs:
        squares += _squared(run.widened(kwargs["start"]))
    run.flops += 2 * count * y.numel()
    run.has_products |= count > 1
    return Wide(_with_noise(run, y, dtype, count, squares), dtype)


def _biased_product(run: Run, func: Any, args: Any, kwargs: Any) -> Any:
    """A kernel may start its sum from the bias, or add that after a rounding."""
    bias, beta, alpha = args[0], kwargs.get("beta", 1), kwargs.get("alpha", 1)
    product = _matrix_product(run, func, args[1:], {"start": bias} if beta != 0 else {})
    with run.inside(func):
        product = product if alpha == 1 else product * alpha
        return product if beta == 0 else product + (bias if beta == 1 else bias * beta)


def _convolution(run: Run, func: Any, args: Any, kwargs: Any) -> Any:
    forward = op_name(func) == "convolution"
    dtype, weight = args[0].dtype, args[1 if forward else 2]
    bias = args[2] if forward else None  # as in _biased_product
    kernel = weight[0].numel()
    # Of the result or the input's gradient, and then of the weight's and the bias's gradients.
    counts = [kernel] if forward else [weight[:, 0].numel(), *[args[0][:, 0].numel()] * 2]
    args = each_tensor(lambda x: _operand(run, x, kernel), args)
    results = func(*args[:2], None, *args[3:]) if forward else func(*args, **kwargs)
    squares = func(*_squared(args), **kwargs) if run.rounder else [None] * 3
    if forward:
        results, squares = [results], [squares if run.rounder else None]
        transposed = args[6]
        run.flops += 2 * kernel * (args[0] if transposed else results[0]).numel()
        if transposed:  # torch adds the parts that overlap in the dtype
            roundoff = run.precision.result_format(dtype)[0] / U
            counts = [weight[:, 0].numel() + weight[0, 0].numel() / 4 * roundoff**2]
    noisy = tuple(
        None if y is None else Wide(_with_noise(run, y, dtype, count, terms), dtype)
        for y, count, terms in zip(results, counts, squares, strict=False)
    )
    if bias is None:
        return noisy[0] if forward else noisy
    with run.inside(func):
        return noisy[0] + bias.view(-1, *[1] * (weight.ndim - 2))


def _scattered_sum(run: Run, func: Any, args: Any, kwargs: Any) -> Any:
    """Each addition is rounded to the dtype, and an element that none reaches stays as it is."""
    y, dtype = run.compute(func, args, kwargs)
    named = named_arguments(func, args, kwargs)
    adds = named.get("accumulate", True) and named.get("reduce") not in ("amax", "amin")
    if not adds or not y.is_floating_point():
        return wrapped(y, dtype)
    run.rounds = True
    if run.rounder:
        wide, keywords = each_tensor(run.widened, (args, kwargs))
        nonzero = each_tensor(lambda x: (x != 0).double() if is_inexact(x.dtype) else x, wide)
        additions = (func(*nonzero, **keywords).abs() - 1).clamp(min=0)
        terms = (additions - 1).clamp(min=0) * (
            y.square() + func(*_squared(wide), **keywords).abs()
        )
        roundoff = run.precision.result_format(dtype)[0] / U
        noisy = run.rounded(y.clone(), dtype, Noise(by_terms=roundoff / 3), terms)
        y = torch.where(additions > 0, noisy, y)
    return wrapped(y, dtype)


def _running(run: Run, func: Any, args: Any, kwargs: Any) -> Any:
    """Products, and sums of logarithms: each step adds a rounding of the same relative size."""
    y, dtype = run.compute(func, args, kwargs)
    keeps_shape = op_name(func) != "prod" and y.ndim > 0
    steps = y.size(args[1]) if keeps_shape else args[0].numel() / max(y.numel(), 1)
    deviation = math.sqrt(steps / 3)
    absolute = deviation if op_name(func) == "logcumsumexp" else 0
    return wrapped(run.rounded(y, dtype, Noise(deviation, absolute)), dtype)


def _variance(run: Run, func: Any, args: Any, kwargs: Any) -> Any:
    """Welford's method, which torch uses, also errs by the mean times the deviation."""
    x, dtype = run.widened(args[0]), args[0].dtype
    named = named_arguments(func, args, kwargs)
    axes = {"dim": named["dim"] or None, "keepdim": True}
    mean = x.mean(**axes)
    count = x.numel() / max(mean.numel(), 1)
    correction = 1 if named["correction"] is None else named["correction"]
    variance = (x - mean).abs_().square_().sum(**axes) / max(count - correction, 0)
    run.flops += 3 * x.numel()
    deviation = math.sqrt(count / 3)
    square_mean = mean.abs().square()
    results = (
        run.rounded(variance.clone(), dtype, Noise(deviation, by_terms=2), square_mean * variance),
        _with_noise(run, mean, dtype, count, (square_mean + variance.nan_to_num()) / count),
    )
    if not named["keepdim"]:
        results = each_tensor(lambda y: y.squeeze(named["dim"] or list(range(x.ndim))), results)
    return wrapped(results if op_name(func) == "var_mean" else results[0], dtype)


def _triangular_solve(run: Run, func: Any, args: Any, kwargs: Any) -> Any:
    """Substitution gives the exact solution for a right side that has the sums' errors."""
    x, dtype = run.compute(func, args, kwargs)
    if run.rounder:
        a, b = map(run.widened, args)
        a = a.triu() if kwargs["upper"] else a.tril()
        left = kwargs.get("left", True)
        terms = a.square() @ x.square() if left else x.square() @ a.square()
        # Drawn on x, since noise leaves round numbers alone, and b may be an identity.
        noise = _sum_noise(run, a.shape[-1])
        moved = run.rounder.disturb(x.clone(), format_of(torch.float32), noise, terms) - x
        x = func(a, b + moved, **kwargs)
    return wrapped(run.rounded(x, dtype), dtype)


def _reduced(args: Any, y: Tensor) -> float:
    return float(args[0].numel() / y.numel())


def _pooled(args: Any, y: Tensor) -> float:
    window = math.prod(args[1]) if len(args) > 2 and not list(tensors_in(args[1:])) else 1
    return max(_reduced(args, y), window)


HANDLERS: tuple[tuple[str, Handler], ...] = (
    ("sum nansum col2im unfold_backward", _reduction(_reduced)),
    ("mean", _reduction(_reduced, averages=True)),
    ("cumsum", _reduction(lambda args, y: y.size(args[1]) if y.ndim else 1)),
    (
        "avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d avg_pool2d_backward "
        "avg_pool3d_backward _adaptive_avg_pool2d_backward",
        _reduction(_pooled, averages=True),
    ),
    ("mm bmm mv dot", _matrix_product),
    ("addmm addmv baddbmm", _biased_product),
    ("convolution convolution_backward", _convolution),
    (
        "index_add index_put _index_put_impl scatter_add scatter_reduce embedding_dense_backward",
        _scattered_sum,
    ),
    ("prod cumprod logcumsumexp", _running),
    ("var var_mean", _variance),
    ("linalg_solve_triangular", _triangular_solve),
)
