"""Where the judged code may round, and the noise that stands for that."""

from __future__ import annotations

import functools
import math
import random
from dataclasses import dataclass

import torch
from torch import Tensor

from plumbline import _native

U = 2.0**-24  # fp32's unit roundoff
SIXTEEN_BITS = (torch.bfloat16, torch.float16)

Format = tuple[float, float]  # half the gap above 1, and the smallest gap
TF32: Format = (2.0**-11, 2.0**-136)


@functools.cache
def format_of(dtype: torch.dtype) -> Format:
    info = torch.finfo(dtype)
    return info.eps / 2, info.tiny * info.eps


@dataclass(frozen=True)
class Precision:
    rounding: str
    narrow: torch.dtype | None  # the 16-bit dtype that the judged code works in
    every_op: bool  # each result is rounded to its dtype; otherwise it stays in fp32
    operands: bool  # a product's operands are rounded to `narrow`, as tensor cores need them
    tf32: bool
    partial_sums: bool
    truncating: bool

    @classmethod
    def declared(cls, rounding: str, dtypes: list[torch.dtype]) -> Precision:
        """A point that only `eager` has stands for all of them: a trace does not name them."""
        bits = _native.rounding_bits
        points = bits(rounding)
        return cls(
            rounding,
            next((dtype for dtype in dtypes if dtype in SIXTEEN_BITS), None),
            every_op=bool(points & ~bits("fused+tf32+partial_sums+truncating_accumulator")),
            operands=bool(points & bits("fused")),
            tf32=bool(points & bits("tf32")),
            partial_sums=bool(points & bits("partial_sums")),
            truncating=bool(points & bits("truncating_accumulator")),
        )

    def result_format(self, dtype: torch.dtype) -> Format:
        """A reference in fp64 stands for code in fp32, which may flush subnormals to zero."""
        roundoff, gap = format_of(
            dtype if self.every_op and dtype in SIXTEEN_BITS else torch.float32
        )
        return roundoff, max(gap, 2.0**-125)


@dataclass(frozen=True)
class Noise:
    """An op's error before its result y is rounded. The terms are deviations, in units of U."""

    relative: float = 0  # times y
    absolute: float = 0
    by_exponent: float = 0  # times y log2(y), as from rounding the argument of exp
    by_terms: float = 0  # times the root of `terms`
    shared: float = 0  # times y, and the same way for all elements, as an approximation's bias is


NO_NOISE = Noise()


class Rounder:
    """One member's roundings. Seed 0 rounds to nearest, as hardware does.

    Any other shifts the grid at random, by an amount that depends on the value. So equal values
    still round alike, and a value that the format holds is left alone.
    """

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.to_nearest = seed == 0

    def disturb(
        self, y: Tensor, to: Format, noise: Noise = NO_NOISE, terms: Tensor | None = None
    ) -> Tensor:
        """In place. `y` is a fresh result, and `terms` has its shape."""
        if y.numel() == 0:
            return y
        if terms is not None and terms.stride() != y.stride():
            terms = torch.empty_like(y).copy_(terms)
        real = torch.view_as_real(y) if y.is_complex() else y
        _native.disturb(
            real.as_strided((real.numel(),), (1,)).numpy(),
            None if terms is None else terms.as_strided((terms.numel(),), (1,)).numpy(),
            (U * noise.relative, U * noise.absolute, U * noise.by_exponent, U * noise.by_terms),
            U * noise.shared * self.random.gauss(0, 1),
            to,
            self.to_nearest,
            self.random.getrandbits(53),
        )
        return y

    def draws(self, shape: torch.Size) -> Tensor:
        """Uniform, with a mean of 0 and a variance of 1."""
        source = torch.Generator().manual_seed(self.random.getrandbits(53))
        return (torch.rand(shape, dtype=torch.float64, generator=source) - 0.5) * math.sqrt(12)

    def unrounded(self, x: Tensor, stored_as: Format) -> Tensor:
        """Values that storing would have turned into these."""
        shifts = self.draws(x.shape) / math.sqrt(12)
        return x + shifts * (2 * stored_as[0] * x.abs()).clamp(min=stored_as[1])

    def scalar(self, value: float, to: Format) -> float:
        return float(self.disturb(torch.tensor([value], dtype=torch.float64), to))

    def cut_to_tf32(self, x: Tensor) -> Tensor:
        if self.to_nearest:  # the member that shows the bias: tensor cores may truncate
            return (x.view(torch.int64) & -(1 << 42)).view(torch.float64)
        return self.disturb(x.clone(), TF32)
