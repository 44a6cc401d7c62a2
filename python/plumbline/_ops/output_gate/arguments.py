from plumbline._arguments import Arguments

ARGUMENTS = Arguments(
    "x gate",
    "weight eps sigmoid",
    needs=lambda shapes: ["weight", "eps"] if "weight" in shapes else [],
    token_axes=2,
)
