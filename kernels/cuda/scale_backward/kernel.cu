#include "kernels/cuda/device/chunk.cuh"
#include "kernels/cuda/scale_backward/args.h"

namespace plumbline::cuda {
namespace {

template <class C>
__global__ void __launch_bounds__(ChunkGrid::kThreads)
    scale_backward(const __grid_constant__ ScaleBackwardArgs args) {
  using T = typename C::Element;
  const auto [row, chunk] = place_in(args.grid);
  if (chunk >= args.grid.chunks) return;
  const C x = args.softcap > 0 ? C::read(row_at<T>(args.x, row), chunk) : C{};
  const C dout = C::read(row_at<T>(args.dout, row), chunk);
  C::of([&](int i) {
    const float tanh = args.softcap > 0 ? tanhf(x[i] * args.factor / args.softcap) : 0;
    return dout[i] * args.factor * (1 - tanh * tanh);
  }).write(row_at<T>(args.dx, row), chunk);
}

}  // namespace

Entry<ScaleBackwardArgs> scale_backward_kernel(DType dtype, bool wide) {
  return with_chunk(dtype, wide, []<class C>(C) { return &scale_backward<C>; });
}

}  // namespace plumbline::cuda
