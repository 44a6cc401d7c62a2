from plumbline._arguments import Arguments
from plumbline._layouts import heads_first

ARGUMENTS = Arguments(
    "dout positions inv_freq",
    "interleaved amplitude",
    "dx",
    suites="rope_backward",
    calls=lambda op: [op | {"dout": op[f"{d}_out"], "dx": op[d]} for d in ("dq", "dk") if d in op],
    layouts={"bhtd": heads_first("dout", "dx")},
    from_keywords=lambda given: {
        "dq_out" if name == "dout" else name: given[name] for name in given
    },
    token_axes=None,
)
