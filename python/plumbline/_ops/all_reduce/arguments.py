from plumbline._arguments import Arguments

ARGUMENTS = Arguments("parts")
