from plumbline._arguments import Arguments

ARGUMENTS = Arguments(
    "ids table",
    ranges=lambda op: {"ids": (0, len(op["table"]) - 1)},
    token_axes=0,
)
