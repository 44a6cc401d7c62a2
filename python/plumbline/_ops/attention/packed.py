"""Attention's sequences one after another, as FlashAttention's varlen functions take them."""

import itertools

from plumbline._backend import Operands
from plumbline._layouts import Converted, Layout


def _pack(op: Operands) -> Converted:
    import torch

    batch, tokens = op["q"].shape[:2]

    def lengths(name: str, otherwise: int) -> list[int]:
        return list(op[name].tolist()) if name in op else [otherwise] * batch

    keys = list(map(slice, lengths("kv_starts", 0), lengths("kv_lens", op["k"].shape[1])))
    queries = [slice(tokens - count, tokens) for count in lengths("q_lens", tokens)]
    packed = {
        name: torch.cat([op[name][b, own] for b, own in enumerate(ranges)])
        for name, ranges in {"q": queries, "out": queries, "k": keys, "v": keys}.items()
    }
    for side, ranges in {"q": queries, "k": keys}.items():
        counts = [max(own.stop - own.start, 0) for own in ranges]
        ends = list(itertools.accumulate(counts, initial=0))
        packed[f"cu_seqlens_{side}"] = torch.tensor(ends, dtype=torch.int32, device=op["q"].device)
        packed[f"max_seqlen_{side}"] = max(counts)

    def finish() -> None:
        op["out"].zero_()
        parts = packed["out"].split([own.stop - own.start for own in queries])
        for b, (own, part) in enumerate(zip(queries, parts, strict=True)):
            op["out"][b, own] = part

    return op | packed, finish


PACKED = Layout(
    _pack,
    absorbs="kv_lens kv_starts q_lens",
    requires="cu_seqlens_q cu_seqlens_k",
    offers="max_seqlen_q max_seqlen_k",
    refuses="mask lse page_table int8 fp8",
)
