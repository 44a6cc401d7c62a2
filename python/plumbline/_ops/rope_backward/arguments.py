from plumbline._arguments import Arguments

ARGUMENTS = Arguments(
    "dout positions inv_freq",
    "interleaved amplitude",
    "dx",
    suites="rope_backward",
    calls=lambda op: [op | {"dout": op[f"{d}_out"], "dx": op[d]} for d in ("dq", "dk") if d in op],
)
