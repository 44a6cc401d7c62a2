from plumbline._arguments import Arguments
from plumbline._backend import Operands
from plumbline._layouts import heads_first


def ranges(op: Operands) -> dict[str, tuple[int, int]]:
    spare = op["k_out"].shape[1] - op["k"].shape[1] if "cache_offsets" in op else 0
    return {"cache_offsets": (0, spare), "pair_axes": (0, op["positions"].shape[-1] - 1)}


ARGUMENTS = Arguments(
    "x positions inv_freq",
    "interleaved amplitude",
    accepts={"pair_axes": "pair_axes", "rotated_width": ""},
    refused={"cache_offsets": "a Python function cannot be fused with the cache append"},
    suites="rope",
    calls=lambda op: [op | {"x": op[x], "out": op[f"{x}_out"]} for x in "qk" if x in op],
    layouts={"bhtd": heads_first("x", "out")},
    from_keywords=lambda given: {"q" if name == "x" else name: given[name] for name in given},
    ranges=ranges,
    token_axes=None,
)
