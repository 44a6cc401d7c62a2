from plumbline._arguments import Arguments
from plumbline._ops.attention.arguments import CACHES

ARGUMENTS = Arguments("k v k_out v_out cache_offsets", accepts=CACHES)
