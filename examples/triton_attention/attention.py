"""Flash attention in Triton, offered to Plumbline. docs/emulator.md takes it to a CI job."""

import torch
import triton
import triton.language as tl

import plumbline


@triton.autotune(
    [
        triton.Config({"ROWS": 64, "KEYS": 64}, num_warps=4, num_stages=3),
        triton.Config({"ROWS": 16, "KEYS": 32}, num_warps=2, num_stages=2),
    ],
    key=["DIM"],
)
@triton.jit(do_not_specialize=["tokens", "keys", "group"])
def flash(
    q, k, v, out, q_strides, k_strides, v_strides, out_strides, tokens, keys, group, scale,
    CAUSAL: tl.constexpr, DIM: tl.constexpr, ROWS: tl.constexpr, KEYS: tl.constexpr,
):  # fmt: skip
    batch, head = tl.program_id(2).to(tl.int64), tl.program_id(1)
    q += batch * q_strides[0] + head * q_strides[2]
    k += batch * k_strides[0] + head // group * k_strides[2]
    v += batch * v_strides[0] + head // group * v_strides[2]
    out += batch * out_strides[0] + head * out_strides[2]
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    channels = tl.arange(0, DIM)[None, :]
    queries = tl.load(q + rows * q_strides[1] + channels, mask=rows < tokens, other=0.0)

    top = tl.full([ROWS, 1], -1e30, tl.float32)
    total = tl.zeros([ROWS, 1], tl.float32)
    sums = tl.zeros([ROWS, DIM], tl.float32)
    for first in range(0, keys, KEYS):
        at = first + tl.arange(0, KEYS)
        present = at[:, None] < keys
        key = tl.load(k + at[:, None] * k_strides[1] + channels, mask=present, other=0.0)
        value = tl.load(v + at[:, None] * v_strides[1] + channels, mask=present, other=0.0)
        visible = at[None, :] < keys
        if CAUSAL:
            visible &= at[None, :] <= rows + keys - tokens
        scores = tl.where(visible, tl.dot(queries, key.T) * scale, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1, keep_dims=True))
        weights, shrink = tl.exp(scores - new_top), tl.exp(top - new_top)
        total = total * shrink + tl.sum(weights, 1, keep_dims=True)
        sums = sums * shrink + tl.dot(weights.to(value.dtype), value)
        top = new_top
    tl.store(out + rows * out_strides[1] + channels, sums / total, mask=rows < tokens)


@plumbline.kernel("attention", name="flash", device="cuda", dtypes="bf16 fp16", rounding="fused")
def attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, out: torch.Tensor, scale: float, causal: bool
) -> None:
    """q and out are [B, T, H, D]; k and v are [B, S, Hkv, D]."""
    batch, tokens, heads, dim = q.shape
    if dim not in (64, 128):
        raise NotImplementedError("it has heads of 64 and 128")
    strides = [tensor.stride() for tensor in (q, k, v, out)]
    flash[lambda config: (triton.cdiv(tokens, config["ROWS"]), heads, batch)](
        q, k, v, out, *strides, tokens, k.shape[1], heads // k.shape[2], scale, causal, dim
    )
