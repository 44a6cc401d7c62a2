"""The built-in ops in plain PyTorch, to set the simulated verdict beside the hand-derived one.

Each takes the op's operands, and returns its outputs by name.
"""

import torch
import torch.nn.functional as F

import plumbline
from plumbline._ops.top_k.peer import forms as top_k_forms

E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
ACTIVATIONS = {
    "silu": F.silu,
    "relu": F.relu,
    "gelu_erf": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
}


def normalised(op, h):
    h = h.float()
    h = h * torch.rsqrt(h.square().mean(-1, keepdim=True) + op["eps"])
    dtype = op["weight"].dtype
    if op["weight_offset"]:
        return (h * (op["weight"].float() + op["weight_offset"])).to(dtype)
    return h.to(dtype) * op["weight"]


def rmsnorm(op):
    if "residual" not in op:
        return {"out": normalised(op, op["x"])}
    total = (op["x"] + op["residual"]).to(op["sum"].dtype)
    return {"out": normalised(op, total), "sum": total}


def rmsnorm_backward(op):
    x, weight = (op[name].detach().requires_grad_() for name in ("x", "weight"))
    y = normalised(op | {"weight": weight}, x)
    dx, dweight = torch.autograd.grad(y, (x, weight), op["dout"])
    return {"dx": dx + op["dsum"] if "dsum" in op else dx, "dweight": dweight}


def layernorm(op):
    x = op["x"]
    return {"out": F.layer_norm(x, x.shape[-1:], op.get("weight"), op.get("bias"), op["eps"])}


def linear(op):
    return {"out": F.linear(op["x"], op["weight"], op.get("bias"))}


def gated_activation(op):
    return {"out": ACTIVATIONS[op["activation"]](op["gate"]) * op.get("up", 1)}


def scale(op):
    y = (op["x"] * op["weight"] if "weight" in op else op["x"]) * op["factor"]
    return {"out": (y / op["softcap"]).tanh() * op["softcap"] if op["softcap"] else y}


def hadamard(op):
    x, order = op["x"], op["order"]
    matrix = torch.ones(1, 1)
    while len(matrix) < order:
        matrix = torch.cat([torch.cat([matrix, matrix], 1), torch.cat([matrix, -matrix], 1)])
    y = x.reshape(-1, order) @ matrix.to(x.dtype) * order**-0.5
    return {"out": y.view(x.shape)}


def all_reduce(op):
    parts = op["parts"].unbind(1)
    return {"out": sum(parts[1:], parts[0])}


def top_k(op):
    form = top_k_forms(op)["topk"]()
    return {"choices": form.function(*form.arguments).long()}


def route_weights(op):
    logits, choices = op["logits"].float(), op["choices"].long()
    chosen = logits.gather(1, choices)
    weights = chosen.softmax(-1) if op["renormalise"] else logits.softmax(-1).gather(1, choices)
    if op["sigmoid"]:
        weights = chosen.sigmoid()
        weights = (
            weights / (weights.sum(-1, keepdim=True) + 1e-20) if op["renormalise"] else weights
        )
    weights = weights * op["factor"]
    weights = weights * op["expert_scales"][choices] if "expert_scales" in op else weights
    return {"weights": weights.to(op["logits"].dtype)}


def expert_matrix(op, name, e):
    if f"{name}_scales" not in op:
        return op[name][e]
    codes = torch.stack([op[name][e] & 15, op[name][e] >> 4], -1).flatten(2).long()
    values = torch.tensor(E2M1 + [-value for value in E2M1])[codes]
    powers = torch.tensor([2.0 ** (i - 127) for i in range(255)])[op[f"{name}_scales"][e].long()]
    return (values * powers[..., None]).flatten(1).to(op["x"].dtype)


def experts(op):
    def project(name, e, x):
        bias = op.get(f"{name}_bias")
        return F.linear(x, expert_matrix(op, name, e), None if bias is None else bias[e])

    out = torch.zeros_like(op["x"])
    for e in op["choices"].unique().tolist():
        tokens, places = torch.where(op["choices"] == e)
        both = project("gate_up", e, op["x"][tokens])
        gate, up = (both[:, ::2], both[:, 1::2]) if op["interleaved"] else both.chunk(2, 1)
        if limit := op["limit"]:
            gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
        silu = op["activation"] == "silu"
        gate = (
            gate * (gate * op["alpha"]).sigmoid() if silu else ACTIVATIONS[op["activation"]](gate)
        )
        y = project("down", e, gate * (up + op["up_offset"])) * op["weights"][tokens, places, None]
        out.index_add_(0, tokens, y.to(out.dtype))
    return {"out": out}


def rotated(op, x, sign=1):
    positions = op["positions"]
    positions = (
        positions[..., op["pair_axes"].long()] if "pair_axes" in op else positions[..., None]
    )
    angles = (positions * op["inv_freq"])[:, :, None]
    x, rest = x.tensor_split([2 * angles.shape[-1]], -1)
    cos, sin = (
        (wave * op["amplitude"]).to(x.dtype) for wave in (angles.cos(), sign * angles.sin())
    )
    a, b = (x[..., ::2], x[..., 1::2]) if op["interleaved"] else x.chunk(2, -1)
    pair = [a * cos - b * sin, b * cos + a * sin]
    return torch.cat(
        [torch.stack(pair, -1).flatten(-2), rest] if op["interleaved"] else [*pair, rest], -1
    )


def rope(op):
    outs = {f"{name}_out": rotated(op, op[name]) for name in "qk" if name in op}
    return outs | ({"v_out": op["v"]} if "v" in op else {})


def rope_backward(op):
    return {name: rotated(op, op[f"{name}_out"], -1) for name in ("dq", "dk") if name in op}


def cache_append(op):
    outs = {}
    for name in "kv":
        outs[f"{name}_out"] = x = op[name]
        if f"{name}_scales" in op:
            dtype = op[f"{name}_out"].dtype
            blocks = x.float().unflatten(-1, (op[f"{name}_scales"].shape[-1], -1))
            scales = blocks.abs().amax(-1) / (127 if dtype == torch.int8 else 448)
            codes = (blocks / scales.where(scales > 0, 1)[..., None]).flatten(-2)
            outs[f"{name}_out"] = (codes.round() if dtype == torch.int8 else codes).to(dtype)
            outs[f"{name}_scales"] = scales
    return outs


def by_slot(op, cache):
    if "page_table" not in op:
        return cache
    return cache[op["page_table"].long().clamp(0, len(cache) - 1)].flatten(1, 2)


def attention(op):
    q = op["q"]
    (batch, tokens, heads, _), slots = q.shape, by_slot(op, op["k"]).shape[1]

    def lengths(name, otherwise):
        return op.get(name, torch.full((batch,), otherwise)).view(batch, 1, 1, 1)

    slot, token = torch.arange(slots), torch.arange(tokens)[:, None]
    ends = lengths("kv_lens", slots)
    own = ends - tokens + token
    visible = (slot >= lengths("kv_starts", 0)) & (slot < ends)
    visible = visible & (token >= tokens - lengths("q_lens", tokens))
    visible = visible & (slot <= own) if op["causal"] else visible
    visible = visible & (slot > own - op["window"]) if op["window"] else visible

    def keys(name):
        x = by_slot(op, op[name])
        if f"{name}_scales" in op:
            scales = by_slot(op, op[f"{name}_scales"])
            x = x.float() * scales.repeat_interleave(x.shape[-1] // scales.shape[-1], -1)
        x = x.to(q.dtype).transpose(1, 2)
        return x.repeat_interleave(heads // x.shape[1], 1).where(visible.any(2)[..., None], 0)

    scores = q.transpose(1, 2) @ keys("k").mT * op["scale"]
    scores = (scores / op["softcap"]).tanh() * op["softcap"] if op["softcap"] else scores
    if "alibi_slopes" in op:
        scores = scores - (op["alibi_slopes"].view(-1, 1, 1) * (own - slot).abs()).to(q.dtype)
    if "mask" in op and op["mask"].dtype == torch.bool:
        visible = visible & op["mask"]
    elif "mask" in op:
        scores = scores + op["mask"]
    scores = scores.float().masked_fill(~visible, -torch.inf)
    if "sinks" in op:
        scores = torch.cat([scores, op["sinks"].view(-1, 1, 1).expand(batch, -1, tokens, 1)], -1)
    empty = scores.isneginf().all(-1, keepdim=True)
    weights = scores.masked_fill(empty, 0).softmax(-1).masked_fill(empty, 0)[..., :slots]
    outs = {"out": (weights.to(q.dtype) @ keys("v")).transpose(1, 2)}
    return outs | ({"lse": scores.logsumexp(-1).transpose(1, 2)} if "lse" in op else {})


def attention_backward(op):
    leaves = {name: op[name].detach().requires_grad_() for name in "qkv"}
    gradients = torch.autograd.grad(attention(op | leaves)["out"], [*leaves.values()], op["dout"])
    return dict(zip(("dq", "dk", "dv"), gradients, strict=True))


OPS = """attention attention_backward rope rope_backward cache_append rmsnorm rmsnorm_backward
    layernorm linear gated_activation scale hadamard all_reduce top_k route_weights experts"""
REFERENCES = {name: globals()[name] for name in OPS.split()}


def written(op, name):
    """Of a cache, the slots that the op appends."""
    if "cache_offsets" not in op or name == "q_out":
        return op[name]
    slots = op["cache_offsets"][:, None] + torch.arange(op["k"].shape[1])
    return by_slot(op, op[name])[torch.arange(len(slots))[:, None], slots]


def outputs_of(name, op):
    return {
        key: written(op, key).clone() for key in plumbline._native.op_fields()[name][2] if key in op
    }


def simulated_verdict(name, op, rounding):
    return plumbline.judge(outputs_of(name, op), REFERENCES[name], op, rounding=rounding)
