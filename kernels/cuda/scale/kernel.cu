#include "kernels/cuda/device/chunk.cuh"
#include "kernels/cuda/scale/args.h"

namespace plumbline::cuda {
namespace {

template <class C>
__global__ void __launch_bounds__(ChunkGrid::kThreads)
    scale_elements(const __grid_constant__ ScaleArgs args) {
  using T = typename C::Element;
  const auto [row, chunk] = place_in(args.grid);
  if (chunk >= args.grid.chunks) return;
  const auto* weight = static_cast<const T*>(args.weight);
  const bool weighted = weight != nullptr && !args.uniform;
  const float factor =
      args.uniform ? args.factor * Chunk<T, false>::read(weight, 0)[0] : args.factor;
  const C x = C::read(row_at<T>(args.x, row), chunk);
  const C w = weighted ? C::read(weight, chunk) : C{};
  C::of([&](int i) {
    const float y = x[i] * (weighted ? w[i] : 1) * factor;
    return args.softcap > 0 ? args.softcap * tanhf(y / args.softcap) : y;
  }).write(row_at<T>(args.out, row), chunk);
}

}  // namespace

Entry<ScaleArgs> scale_kernel(DType dtype, bool wide) {
  return with_chunk(dtype, wide, []<class C>(C) { return &scale_elements<C>; });
}

}  // namespace plumbline::cuda
