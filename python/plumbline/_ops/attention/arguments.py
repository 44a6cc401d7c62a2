import math

from plumbline._arguments import FINITE, Arguments
from plumbline._backend import Operands

CACHES = {"page_table": "page_table", "int8": "k_scales v_scales", "fp8": "k_scales v_scales"}


def needs(shapes: Operands) -> list[str]:
    _, tokens, _, head_dim = shapes["q"]
    masked = shapes["causal"] and tokens > 1  # a lone query is the last, and sees every key
    usual = math.isclose(shapes["scale"], head_dim**-0.5, rel_tol=1e-7)
    return (["causal"] if masked else []) + ([] if usual else ["scale"])


ARGUMENTS = Arguments(
    "q k v",
    "scale causal window softcap sinks mask kv_lens kv_starts vanilla lse",
    "out lse",
    accepts=CACHES | {"q_lens": "q_lens", FINITE: ""},
    suites="gqa_decode gqa_prefill flash_sdpa",
    opt_in_suites="kv_cache",
    needs=needs,
)
