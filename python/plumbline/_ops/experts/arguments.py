from plumbline._arguments import Arguments, with_formats

ARGUMENTS = with_formats(
    Arguments(
        "x choices weights gate_up down",
        "gate_up_bias down_bias gate_up_scales down_scales activation interleaved limit alpha "
        "up_offset",
        ranges=lambda op: {"choices": (0, len(op["down"]) - 1)},
    ),
    "gate_up",
    "down",
)
