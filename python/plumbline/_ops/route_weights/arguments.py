from plumbline._arguments import Arguments

ARGUMENTS = Arguments(
    "logits choices",
    "expert_scales renormalise",
    calls=lambda op: [op | {"out": op["weights"]}],
    ranges=lambda op: {"choices": (0, op["logits"].shape[-1] - 1)},
)
