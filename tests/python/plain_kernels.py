"""The parts that the tests' own kernels are made of."""

import math

import torch

import plumbline


def check(op, function, suite=None, *, declared=None, **axes):
    return plumbline.check(plumbline.kernel(op, **declared or {})(function), suite, **axes)


def logits(q, k, scale, causal, window=None):
    """[B, H, T, S], in q's dtype."""
    keys = k.repeat_interleave(q.shape[2] // k.shape[2], 2).to(q.dtype)
    scores = torch.einsum("bthd,bshd->bhts", q, keys) * scale
    age = torch.arange(k.shape[1] - q.shape[1], k.shape[1])[:, None] - torch.arange(k.shape[1])
    return scores.masked_fill(causal & (age < 0) | (age >= (window or math.inf)), -math.inf)


def weighed(weights, v):
    values = v.repeat_interleave(weights.shape[1] // v.shape[2], 2).to(weights.dtype)
    return torch.einsum("bhts,bshd->bthd", weights.nan_to_num(), values).to(v.dtype)
