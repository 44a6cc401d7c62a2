#pragma once

#include "kernels/cpu/attention/rows.h"

namespace plumbline::cpu {

// Some rows of a cache, wherever they lie. Listing them prefetches their scales.
template <size_t kMost>
struct CacheRows {
  std::array<const std::byte*, kMost> rows;
  int64_t count = 0;
  int64_t padded = 0;  // to whole steps, by repeating the last
  std::array<Rows, kMost> scale_runs;
  size_t runs = 0;

  void list(const HeadGroup& group, const TensorView& cache, const TensorView& scales,
            KeyRange keys) {
    count = padded = runs = 0;
    if (keys.empty()) return;
    group.for_each_run(cache, keys, [&](const Rows run) {
      const std::byte** to = &rows[count];
#pragma omp simd
      for (int64_t i = 0; i < run.count; ++i) to[i] = run[i];
      count += run.count;
    });
    for (padded = count; padded % kPairKeyStep != 0; ++padded) rows[padded] = rows[count - 1];
    if (!scales) return;
    group.for_each_run(scales, keys, [&](const Rows run) {
      scale_runs[runs++] = run;
      const int64_t step = std::max(run.stride, kCacheLine);
      for (int64_t at = 0; at < (run.count - 1) * run.stride; at += step) prefetch(run.data, at);
      prefetch(run[run.count - 1], 0);
    });
  }
};

}  // namespace plumbline::cpu
