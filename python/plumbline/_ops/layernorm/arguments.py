from plumbline._arguments import Arguments

ARGUMENTS = Arguments(
    "x eps",
    "weight bias",
    suites="layernorm",
    needs=lambda shapes: [name for name in ("weight", "bias") if name in shapes],
)
