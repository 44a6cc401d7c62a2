// The gated activation, and the add.

#include "kernels/cuda/device/chunk.cuh"
#include "kernels/cuda/gated_activation/activation.cuh"
#include "kernels/cuda/gated_activation/args.h"

namespace plumbline::cuda {
namespace {

template <class C>
PLUMBLINE_DEVICE C combine_chunks(const ElementwiseArgs& args, const C& a, const C& b) {
  if (args.add) return C::of([&](int i) { return a[i] + b[i]; });
  return C::of(
      [&](int i) { return activate(args.activation, a[i]) * (args.without_b ? 1 : b[i]); });
}

template <class C>
__global__ void __launch_bounds__(ChunkGrid::kThreads)
    elementwise(const __grid_constant__ ElementwiseArgs args) {
  using T = typename C::Element;
  const auto [row, chunk] = place_in(args.grid);
  if (chunk >= args.grid.chunks) return;
  const C a = C::read(row_at<T>(args.a, row), chunk);
  const C b = args.without_b ? a : C::read(row_at<T>(args.b, row), chunk);
  combine_chunks(args, a, b).write(row_at<T>(args.out, row), chunk);
}

}  // namespace

Entry<ElementwiseArgs> elementwise_kernel(DType dtype, bool wide) {
  return with_chunk(dtype, wide, []<class C>(C) { return &elementwise<C>; });
}

}  // namespace plumbline::cuda
