#include "kernels/cuda/device/chunk.cuh"
#include "kernels/cuda/embedding_backward/args.h"

namespace plumbline::cuda {
namespace {

// The first token with an id sums all that have it. With no atomics, every run gives the same bits.
template <class C>
__global__ void __launch_bounds__(ChunkGrid::kThreads)
    sum_by_id(const __grid_constant__ EmbeddingBackwardArgs args) {
  using T = typename C::Element;
  const auto [row, chunk] = place_in(args.grid);
  if (chunk >= args.grid.chunks) return;
  if (args.ids == nullptr) return C{}.write(row_at<T>(args.dtable, row), chunk);
  const int id = load(args.ids + row);
  if (id == args.padding_id || id < 0 || id >= args.rows) return;
  float sums[C::kCount] = {};
  for (int token = 0; token < args.tokens; ++token) {
    if (load(args.ids + token) != id) continue;
    if (token < row) return;
    const C dout = C::read(row_at<T>(args.dout, token), chunk);
#pragma unroll
    for (int i = 0; i < C::kCount; ++i) sums[i] += dout[i];
  }
  C::of([&](int i) { return sums[i] * args.factor; }).write(row_at<T>(args.dtable, id), chunk);
}

}  // namespace

Entry<EmbeddingBackwardArgs> embedding_backward_kernel(DType dtype, bool wide) {
  return with_chunk(dtype, wide, []<class C>(C) { return &sum_by_id<C>; });
}

}  // namespace plumbline::cuda
