from plumbline._arguments import Arguments

ARGUMENTS = Arguments(
    "logits k",
    accepts={
        "selection_bias": "selection_bias",
        "sigmoid": "sigmoid",
        "groups": "groups top_groups",
    },
    calls=lambda op: [op | {"k": op["choices"].shape[1], "out": op["choices"]}],
    from_keywords=lambda given: {name: given[name] for name in given if name != "k"},
)
