from plumbline._arguments import Arguments
from plumbline._ops.attention.arguments import CACHES, slots_of

ARGUMENTS = Arguments(
    "k v k_out v_out cache_offsets",
    accepts=CACHES,
    ranges=lambda op: {
        "cache_offsets": (0, slots_of(op, "k_out") - op["k"].shape[1]),
        "page_table": (0, len(op["k_out"]) - 1),
    },
    token_axes=None,
)
