from plumbline._arguments import FINITE, Arguments
from plumbline._ops.attention.arguments import needs

ARGUMENTS = Arguments(
    "q k v dout",
    "out lse scale causal window softcap kv_lens kv_starts",
    "dq dk dv",
    accepts={FINITE: ""},
    suites="sdpa_backward",
    opt_in_suites="kv_cache",
    needs=needs,
)
