from plumbline._arguments import Arguments
from plumbline._layouts import heads_first

ARGUMENTS = Arguments(
    "x positions inv_freq",
    "interleaved amplitude",
    refused={"cache_offsets": "a Python function cannot be fused with the cache append"},
    suites="rope",
    calls=lambda op: [op | {"x": op[x], "out": op[f"{x}_out"]} for x in "qk" if x in op],
    layouts={"bhtd": heads_first("x", "out")},
    from_keywords=lambda given: {"q" if name == "x" else name: given[name] for name in given},
    ranges=lambda op: {"cache_offsets": (0, op["k_out"].shape[1] - op["k"].shape[1])},
    token_axes=None,
)
