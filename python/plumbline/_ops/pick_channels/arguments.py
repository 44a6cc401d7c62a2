from plumbline._arguments import Arguments

ARGUMENTS = Arguments(
    "x channels",
    "y keep",
    ranges=lambda op: {"channels": (0, sum(op[name].shape[-1] for name in "xy" if name in op) - 1)},
)
