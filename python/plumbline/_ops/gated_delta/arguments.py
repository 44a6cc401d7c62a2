from plumbline._arguments import Arguments
from plumbline._ops.attention.arguments import with_usual_scale

ARGUMENTS = Arguments(
    "q k v decay beta",
    "state scale normalise log_rates decay_bias lengths",
    "out state_out",
    suites="gated_delta",
    from_keywords=with_usual_scale,
    ranges=lambda op: {"lengths": (0, op["q"].shape[1])},
    token_axes=None,
)
