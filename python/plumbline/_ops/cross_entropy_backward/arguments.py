from plumbline._arguments import Arguments

ARGUMENTS = Arguments(
    "logits targets dout",
    returns="dlogits",
    ranges=lambda op: {"targets": (-(2**31), op["logits"].shape[-1] - 1)},
)
