from plumbline._arguments import Arguments

ARGUMENTS = Arguments(
    "x weight dout eps", "dsum weight_offset", "dx dweight", suites="rmsnorm_backward"
)
