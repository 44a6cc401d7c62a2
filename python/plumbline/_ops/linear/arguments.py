from plumbline._arguments import Arguments, with_formats

ARGUMENTS = with_formats(Arguments("x weight", "bias"), "weight")
