#pragma once

#include "harness/cases/op_cases.h"
#include "harness/cases/problem.h"

namespace plumbline {

inline constexpr std::string_view kCachedAttention = "cached_attention";

OpCases cached_attention_cases();
OpCases cache_append_cases();
OpCases hadamard_cases();

// What the workloads over a served cache share.

// `axes_of` with `page_size` and `cache` after the sizes, and the variants of the scales.
std::vector<AxisSpec> cache_axes(const std::vector<std::string_view>& sizes,
                                 std::vector<std::string> variants,
                                 std::vector<std::string> probes);

struct CacheLayout {
  TensorView k, v, k_scales, v_scales, page_table;
};

// For sequences of `slots` each. A paged cache has one page to spare, and then `own_pages` for each
// sequence or, if that is 0, one for each entry of its table.
CacheLayout cache_layout(const Case& c, int64_t slots, int64_t own_pages = 0);

// The numbers of a cache's pages, in a random order.
std::vector<int32_t> shuffled_pages(const TensorView& cache, Random& random);

// The same attention over fp32 copies of the values that its cache stands for, one sequence after
// another. Every entry of a page table must be a page.
AttentionParams with_plain_cache(AttentionParams op, HostTensors& storage);

// What keeping K and V in the case's format costs, apart from any kernel: the relative RMS change
// of the exact output of the last tokens, from that over fp32 K and V. `op` is made with `seed`.
double cache_error(const Case& c, const AttentionParams& op, uint64_t seed);

}  // namespace plumbline
