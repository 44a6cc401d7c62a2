from plumbline._arguments import Arguments

ARGUMENTS = Arguments(
    "x weight eps",
    "residual weight_offset",
    "out sum",
    accepts={"wide_residual": ""},
    suites="rmsnorm",
    opt_in_suites="kv_cache",
)
