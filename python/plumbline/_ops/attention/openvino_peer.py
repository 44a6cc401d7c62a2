"""OpenVINO's ScaledDotProductAttention. Here q is [B, H, T, D], and k and v are [B, Hkv, S, D]."""

import functools
import itertools
import math
import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor

from plumbline._backend import Call, Operands
from plumbline._ops.attention.peer import Inputs
from plumbline._peers.library_backend import Settings

# Its model converter, which it can do without, reports every import to its makers.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
import openvino  # noqa: E402
from openvino import opset13  # noqa: E402

ACCEPTS = ("window",)
_CALLS_PER_FILL = 64
_TYPES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}


def refusal(shapes: Operands) -> str | None:
    return "a query sees no key" if shapes["causal"] and shapes["q"][1] > shapes["k"][1] else None


def _shared(tensor: Tensor) -> Any:
    """numpy has no bf16."""
    array = (tensor.view(torch.int16) if tensor.element_size() == 2 else tensor).numpy()
    kind = getattr(openvino.Type, _TYPES[tensor.dtype])
    return openvino.Tensor(array, openvino.Shape(list(tensor.shape)), kind)


def _request(model: Any, dtype: torch.dtype) -> Any:
    config = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
        "INFERENCE_PRECISION_HINT": _TYPES[dtype],
        "KV_CACHE_PRECISION": _TYPES[dtype],
    }
    return openvino.Core().compile_model(model, "CPU", config).create_infer_request()


def _stateful_model(q: Tensor, k: Tensor, scale: float) -> Any:
    """The pattern that it fuses into one kernel over a cache of its own."""
    (batch, heads, _, width), kv_heads = q.shape, k.shape[1]
    f32 = openvino.Type.f32
    ports = [opset13.parameter([-1, n, -1, width], f32) for n in (heads, kv_heads, kv_heads)]
    mask = opset13.parameter([-1, 1, -1, -1], f32)
    beams = opset13.parameter([-1], openvino.Type.i32)
    caches, stores = [], []
    for name, newest in zip("kv", ports[1:], strict=True):
        info = openvino.op.util.VariableInfo()
        info.data_shape, info.data_type, info.variable_id = newest.partial_shape, f32, name
        variable = openvino.op.util.Variable(info)
        empty = opset13.constant(np.zeros((batch, kv_heads, 0, width), np.float32))
        past = opset13.gather(opset13.read_value(empty, variable), beams, 0)
        cache = opset13.concat([past, newest], 2)
        stores.append(opset13.assign(cache, variable))
        if heads > kv_heads:
            copies = opset13.constant(np.ones((1, 1, heads // kv_heads, 1, 1), np.float32))
            repeated = opset13.multiply(opset13.unsqueeze(cache, 2), copies)
            cache = opset13.reshape(repeated, [0, heads, -1, width], True)
        caches.append(cache)
    out = opset13.scaled_dot_product_attention(
        ports[0], *caches, mask, opset13.constant(np.float32(scale)), False
    )
    return openvino.Model([opset13.result(out)], stores, [*ports, mask, beams])


def _stateful_call(operands: Operands) -> Call:
    """Each call must append a key, so a mask hides the extra ones.

    Refilling the cache now and then keeps them few, and is too rare to move a median.
    """
    given = Inputs(operands)
    q, k, v = (tensor.float().contiguous() for tensor in (given.q, given.k, given.v))
    request = _request(_stateful_model(q, k, operands["scale"]), given.q.dtype)
    slots = k.shape[2]
    mask = np.zeros((1, 1, 1, slots + _CALLS_PER_FILL), np.float32)
    mask[..., slots:] = -np.inf
    newest = np.zeros((*k.shape[:2], 1, k.shape[3]), np.float32)
    query, beams = q.numpy(), torch.arange(len(q), dtype=torch.int32).numpy()
    calls = itertools.cycle(range(_CALLS_PER_FILL))

    def run() -> None:
        extra = next(calls)
        for state in request.query_state() if extra == 0 else []:
            state.state = _shared(k if state.name == "k" else v)
        inputs = [query, newest, newest, mask[..., : slots + extra + 1], beams]
        request.infer(inputs, share_inputs=True, share_outputs=True)

    def finish() -> None:
        given.outputs[0].copy_(torch.from_numpy(request.get_output_tensor().data))

    run()
    return Call(run, (), finish=finish)


def _call(operands: Operands, dtype: torch.dtype, *, folded: bool) -> Call:
    """Folded, a group's queries are the rows of one head. Otherwise K and V are repeated."""
    given = Inputs(operands)
    q, k, v = given.q, given.k, given.v
    group = q.shape[1] // k.shape[1]
    causal = given.is_plain_causal() and not folded
    bias = None if causal else given.bias()
    if folded:
        q = q.view(*k.shape[:2], -1, q.shape[3])
        bias = None if bias is None else bias.repeat(1, 1, group, 1)
    else:
        k, v = (cache.repeat_interleave(group, 1) for cache in (k, v))
    tensors = [t.to(dtype).contiguous() for t in (q, k, v, bias) if t is not None]
    out = torch.ones_like(tensors[0])

    kind = getattr(openvino.Type, _TYPES[dtype])
    ports = [opset13.parameter(list(tensor.shape), kind) for tensor in tensors]
    # A scale that is given has the type of q, and so is rounded.
    extras = ports[3:]
    if not math.isclose(operands["scale"], q.shape[3] ** -0.5, rel_tol=1e-6):
        mask, scale = (
            opset13.convert(opset13.constant(np.float32(x)), kind) for x in (0, operands["scale"])
        )
        extras = [*(extras or [mask]), scale]
    attention = opset13.scaled_dot_product_attention(*ports[:3], *extras, causal=causal)
    request = _request(openvino.Model([attention], ports), dtype)
    shared = [_shared(tensor) for tensor in (*tensors, out)]
    request.set_input_tensors(dict(enumerate(shared[:-1])))
    request.set_output_tensor(shared[-1])

    def run() -> object:
        request.infer(share_inputs=True, share_outputs=True)
        return tensors, shared  # which the request does not keep alive

    def finish() -> None:
        given.outputs[0].copy_(out.view(given.q.shape))

    return Call(run, (), finish=finish)


def settings(operands: Operands) -> Settings:
    tokens, slots = operands["q"].shape[1], operands["k"].shape[1]
    dtype = operands["q"].dtype
    layouts = {"sdpa_folded": True} if tokens == 1 or tokens != slots else {}
    layouts |= {"sdpa": False} if tokens > 1 else {}
    found: Settings = {
        f"{name}_{_TYPES[precision]}": functools.partial(_call, operands, precision, folded=folded)
        for precision in (dtype, torch.float32)
        for name, folded in layouts.items()
    }
    if tokens == 1:
        found[f"sdpa_stateful_{_TYPES[dtype]}"] = functools.partial(_stateful_call, operands)
    return found
