from plumbline._arguments import Arguments

ARGUMENTS = Arguments(
    "logits choices",
    "expert_scales renormalise",
    accepts={name: name for name in ("selection_bias", "sigmoid", "factor")},
    calls=lambda op: [op | {"out": op["weights"]}],
    ranges=lambda op: {"choices": (0, op["logits"].shape[-1] - 1)},
)
