from plumbline._arguments import Arguments

ARGUMENTS = Arguments(
    "x positions inv_freq",
    "interleaved amplitude",
    refused={"cache_offsets": "a Python function cannot be fused with the cache append"},
    suites="rope",
    calls=lambda op: [op | {"x": op[x], "out": op[f"{x}_out"]} for x in "qk" if x in op],
)
