#include "kernels/cpu/planning.h"

namespace plumbline::cpu {

// Each run of rows has its own sums for dweight. The runs depend on the shape alone, and their sums
// are added in order, so the threads do not change the result.
template <>
Plan plan_kernel(const Machine& machine, const RmsNormBackwardParams& p) {
  constexpr int64_t kMostRuns = 256;
  const Target* target = machine.target;
  const auto differentiate = target->find<RowKernel<RmsNormBackwardParams>>(p.x.dtype);
  const bool stream = should_stream(*target, {p.dx}, p.x.width());
  const int64_t rows = p.x.rows();
  const int64_t padded = round_up(p.x.width(), 2 * kMaxLanes);
  const int64_t length =
      std::max(std::min<int64_t>(ceil_div(rows, 4), 64), ceil_div(rows, kMostRuns));
  const int64_t runs = ceil_div(rows, length);
  WorkspaceLayout layout;
  const auto weights = layout.add(padded);
  const auto sums = layout.add(padded, runs);
  const auto run = [=](void* workspace) {
    const DTypeFunctions& functions = target->functions(p.x.dtype);
    functions.load_padded(p.weight.bytes_at(0), p.x.width(), p.weight_offset, weights.in(workspace),
                          padded);
    for_each_task(threads_for(machine.threads, rows * row_bytes(p.x)), runs, [&](int64_t i, int) {
      std::fill_n(sums.in(workspace, i), padded, 0.0F);
      differentiate(p, {i * length, std::min((i + 1) * length, rows), stream, weights.in(workspace),
                        sums.in(workspace, i)});
      if (stream) target->finish_streaming();
    });
    float* total = sums.in(workspace);
    for (int64_t i = 1; i < runs; ++i) {
      const float* part = sums.in(workspace, i);
#pragma omp simd
      for (int64_t j = 0; j < padded; ++j) total[j] += part[j];
    }
    functions.store_padded(total, p.x.width(), p.dweight.bytes_at(0));
  };
  return {.name = machine.kernel_name("rmsnorm_backward", p.x.dtype),
          .workspace_bytes = layout.bytes(),
          .run = run};
}

}  // namespace plumbline::cpu
