from plumbline._arguments import Arguments

ARGUMENTS = Arguments("gate up", "activation")
