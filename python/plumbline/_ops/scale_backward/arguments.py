from plumbline._arguments import Arguments

ARGUMENTS = Arguments("x dout factor", "softcap", "dx")
