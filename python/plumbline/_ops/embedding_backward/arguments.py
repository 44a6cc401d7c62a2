from plumbline._arguments import Arguments

ARGUMENTS = Arguments(
    "dout ids rows",
    "factor padding_id",
    "dtable",
    calls=lambda op: [op | {"rows": len(op["dtable"])}],
    ranges=lambda op: {"ids": (0, len(op["dtable"]) - 1)},
    token_axes=None,
)
