#pragma once

// The rows of edge_tables.cpp for paged and quantised caches. Pages of 1, 7 and 48 slots cut across
// any tile, and lengths end on, just before and just after the end of a page.

namespace plumbline {

// batch heads kv_heads head_dim q_len kv_len page_size
inline constexpr const char* kCachedAttentionEdges = R"(
    1  6 2  64  1    1  16 plain random
    2  6 2  64  1   33  16 plain random needle nan_unused
    3  4 2  32  1   96  16 ragged+shared_pages random needle
    2  5 1  80  1   47   7 left_padded+strided+lse needle nan_unused
    2  2 2  32  1   40   1 ragged random
    2  4 2  32  1  150   8 window+ring needle nan_unused
    1  4 1  64  1 1100  48 in_cache needle ramp
    2  4 2  32 19   70  16 ragged+shared_pages+in_cache random nan_unused
    5  2 1  32 17   60   7 ragged+ragged_queries+lse+sinks needle
    3  2 1  32  3   40  16 ragged_queries+window nan_unused
    1  2 1  32 20  200  16 window+ring needle nan_unused
    2  2 1  32  9   50  48 vanilla+bool_mask+strided random
    1  6 2 128  1    2   0 plain cache=int8 random extreme_high
    2  6 2  64  1   33  16 plain cache=int8 flat
    2  6 2  64  1   33  16 plain cache=fp8 extreme_high
    1  4 1 128  1  481   0 plain cache=int8 random needle outliers flat
    2  7 1  64  1   70  16 ragged+in_cache+strided cache=int8 random nan_unused
    1  2 1 512  1   35   7 row_scales+softcap+lse cache=int8 sharp
    2  4 2  32  3   90   8 window+ring+fixed_scales cache=int8 random nan_unused
    1  2 1 256  1   70  16 plain cache=int8 random
    1  4 1 256 17   40  16 plain cache=fp8 random
    1  3 1  80  1   65  16 rotated cache=int8 outliers
    2  4 2  64 18   50  16 ragged+shared_pages cache=int8 needle outliers nan_unused
    1  2 1  32 20  200  16 window+ring cache=int8 extreme_low
    1  4 1  64  1 3000  16 plain cache=int8 needle ramp flat
    1  4 1 128  1  521   0 plain cache=fp8 random needle outliers
    2  6 2  64  2   70  16 ragged+left_padded+strided+sinks cache=fp8 random nan_unused
    2  4 2  64  1   40   7 fixed_scales+additive_mask cache=fp8 random
    1  2 1  64  1   33   0 block_scales cache=fp8 outliers
    3  2 1  32 18   50  16 ragged+ragged_queries cache=fp8 random nan_unused)";

// batch kv_heads head_dim tokens page_size
inline constexpr const char* kCacheAppendEdges = R"(
    1 1   8  1  0 plain random
    3 2  64 19 16 plain random
    2 3  24 30  7 strided random
    2 2 128  9  0 plain cache=int8 random outliers zeros
    3 2  64 19 16 strided cache=int8 random wide_range
    1 1  80  5  1 plain cache=int8 zeros
    2 2 128  9  0 plain cache=fp8 random zeros wide_range
    3 1 512  3  7 block_scales+strided cache=fp8 outliers wide_range)";

// tokens heads head_dim
inline constexpr const char* kHadamardEdges = R"(
    1 1   1 plain random
    3 2   2 plain random
    9 3  64 plain random outliers one_sign
    5 2  80 strided random
    3 1 128 strided random one_sign
    2 1 512 plain outliers)";

}  // namespace plumbline
