// The arithmetic of an all-reduce: the ranks' rows are summed in fp32, in the order of the ranks.

#include "kernels/cuda/all_reduce/args.h"
#include "kernels/cuda/device/chunk.cuh"

namespace plumbline::cuda {
namespace {

template <class C>
__global__ void __launch_bounds__(ChunkGrid::kThreads)
    sum_ranks(const __grid_constant__ AllReduceArgs args) {
  using T = typename C::Element;
  const auto [row, chunk] = place_in(args.grid);
  if (chunk >= args.grid.chunks) return;
  float sum[C::kCount] = {};
#pragma unroll 4
  for (int rank = 0; rank < args.ranks; ++rank) {
    const C part = C::read(row_at<T>(args.parts, row, rank), chunk);
#pragma unroll
    for (int i = 0; i < C::kCount; ++i) sum[i] += part[i];
  }
  C::of([&](int i) { return sum[i]; }).write(row_at<T>(args.out, row), chunk);
}

}  // namespace

Entry<AllReduceArgs> all_reduce_kernel(DType dtype, bool wide) {
  return with_chunk(dtype, wide, []<class C>(C) { return &sum_ranks<C>; });
}

}  // namespace plumbline::cuda
