"""Ways of writing one op in eager PyTorch, and the race that picks among them."""

import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

AUTOGRAD_ALONE = "autograd's backward pass is not compiled on its own"

_RACE_ROUNDS = 16
_RACE_SECONDS = 0.3  # a form that has used this much gets no more runs


@dataclass
class Form:
    """`function` is pure, so that it can be compiled; `arguments` are in its favourite layouts."""

    function: Callable[..., Any]
    arguments: Sequence[Any]
    outputs: Sequence[Tensor]


# By name. Each is built only when needed, since building one copies tensors.
Forms = dict[str, Callable[[], Form]]


def dense_form(
    function: Callable[..., Any], arguments: list[Any], outputs: list[Tensor]
) -> Callable[[], Form]:
    """On contiguous copies of its tensors."""
    return lambda: Form(
        function, [a.contiguous() if torch.is_tensor(a) else a for a in arguments], outputs
    )


def autograd(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], dtype: torch.dtype
) -> Callable[[Tensor], list[Tensor]]:
    """The backward pass of function(*inputs), whose graph holds its tensors in `dtype`.

    The forward pass runs here, outside the timing.
    """
    leaves = [tensor.detach().to(dtype).requires_grad_() for tensor in inputs]
    with torch.enable_grad():
        out = function(*leaves)

    def backward(dout: Tensor) -> list[Tensor]:
        gradients = torch.autograd.grad(out, leaves, dout.to(dtype), retain_graph=True)
        return [gradient.to(dout.dtype) for gradient in gradients]

    return backward


@functools.cache
def _in_fp32(function: Callable[..., Any], dtype: torch.dtype) -> Callable[..., Any]:
    def widened(*arguments: Any) -> Any:
        wide = [a.float() if torch.is_tensor(a) and a.dtype == dtype else a for a in arguments]
        result = function(*wide)
        return [r.to(dtype) for r in result] if isinstance(result, tuple) else result.to(dtype)

    return widened


def with_widened(forms: Forms, like: Tensor) -> Forms:
    """Adds each form on fp32 copies, made inside the timed call.

    On a CPU without 16-bit arithmetic, that can beat torch's own 16-bit code several times over.
    """
    if like.is_cuda or like.dtype == torch.float32:
        return forms

    def widen(build: Callable[[], Form]) -> Form:
        form = build()
        return Form(_in_fp32(form.function, like.dtype), form.arguments, form.outputs)

    wide = {f"{name}_fp32": functools.partial(widen, build) for name, build in forms.items()}
    return wide | forms


def fastest(forms: Forms, *, cuda: bool) -> str:
    """By each form's best run. They take turns, so that a slow spell of the host hits them all."""
    if len(forms) == 1:
        return next(iter(forms))
    wait = torch.cuda.synchronize if cuda else lambda: None
    built = {name: build() for name, build in forms.items()}
    runs: dict[str, list[float]] = {name: [] for name in forms}
    for turn in range(_RACE_ROUNDS):
        for name, form in built.items():
            # Unless it took seconds, a first run may have been all set-up.
            if sum(runs[name]) > (_RACE_SECONDS if turn > 1 else 10 * _RACE_SECONDS):
                continue
            wait()
            start = time.perf_counter()
            form.function(*form.arguments)
            wait()
            runs[name].append(time.perf_counter() - start)
    return min(runs, key=lambda name: min(runs[name]))
