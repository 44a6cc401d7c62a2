from plumbline._arguments import Arguments

ARGUMENTS = Arguments("a b", accepts={"wide_residual": ""})
