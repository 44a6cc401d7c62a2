#pragma once

#include "harness/ops/op_kit.h"
#include "reference/attention/cached_tensor.h"

namespace plumbline {

// What the workloads over a paged or quantised cache share.

// `axes_of` with `page_size` and `cache` after the sizes, and the variants of the scales.
std::vector<AxisSpec> cache_axes(const std::vector<SizeAxis>& sizes,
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

enum class CacheBug : uint8_t {
  none,
  pages_in_order,
  first_table_for_all,
  tile_runs_past_page,
  page_size_is_16,
  scales_in_order,
  first_block_scale,
  previous_token_scale,
  unsigned_codes,
  exponent_bias_of_8,
  truncates_codes,
  scale_ignores_negatives,
  scale_over_128,
  divides_by_zero,
  flushes_subnormals,
};

// The row of a cache's tensors at which a kernel with that bug looks for a slot's head.
int64_t find_cached_row(const reference::CachedTensor& cache, int64_t b, int64_t slot, int64_t head,
                        CacheBug bug);
SpecimenSet cache_append_specimens();

}  // namespace plumbline
