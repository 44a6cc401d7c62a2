from plumbline._arguments import FINITE, Arguments
from plumbline._backend import Operands
from plumbline._ops.attention.arguments import ranges


def latent_dim(op: Operands) -> int:
    return int(op["expansion" if "expansion" in op else "out"].shape[-1])


ARGUMENTS = Arguments(
    "q k scale",
    "expansion latent_dim form mask kv_lens kv_starts lse",
    "out lse",
    accepts={"page_table": "page_table", FINITE: ""},
    suites="mla_decode mla_prefill",
    calls=lambda op: [op | {"latent_dim": latent_dim(op)}],
    ranges=ranges,
    token_axes=None,
)
