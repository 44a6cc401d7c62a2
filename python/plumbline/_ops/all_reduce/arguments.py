from plumbline._arguments import Arguments

ARGUMENTS = Arguments(
    "parts",
    token_axes=2,
)
