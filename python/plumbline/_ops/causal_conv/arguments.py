from plumbline._arguments import Arguments

ARGUMENTS = Arguments(
    "x weight",
    "state bias silu lengths",
    "out state_out",
    ranges=lambda op: {"lengths": (0, op["x"].shape[1])},
    token_axes=None,
)
