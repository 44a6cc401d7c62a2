from plumbline._arguments import Arguments

ARGUMENTS = Arguments("x factor", "weight softcap")
