from plumbline._arguments import Arguments

ARGUMENTS = Arguments("x weight dout", "dbias", "dx dweight dbias")
