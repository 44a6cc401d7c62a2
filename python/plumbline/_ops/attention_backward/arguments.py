from plumbline._arguments import FINITE, Arguments
from plumbline._layouts import heads_first
from plumbline._ops.attention.arguments import needs, ranges, with_usual_scale

ARGUMENTS = Arguments(
    "q k v dout",
    "out lse scale causal window softcap kv_lens kv_starts",
    "dq dk dv",
    accepts={FINITE: ""},
    suites="sdpa_backward",
    opt_in_suites="kv_cache",
    needs=needs,
    layouts={"bhtd": heads_first("q k v out lse dout", "dq dk dv")},
    from_keywords=with_usual_scale,
    ranges=ranges,
    token_axes=None,
)
