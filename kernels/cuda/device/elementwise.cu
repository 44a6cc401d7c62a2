// The gated activation, the add, the scale, and the copy behind embedding and the cache append.

#include "kernels/cuda/device/activation.cuh"
#include "kernels/cuda/device/chunk.cuh"
#include "kernels/cuda/device/row_args.h"

namespace plumbline::cuda {
namespace {

template <class C>
PLUMBLINE_DEVICE C combine_chunks(const ElementwiseArgs& args, const C& a, const C& b) {
  if (args.add) return C::of([&](int i) { return a[i] + b[i]; });
  return C::of([&](int i) { return activate(args.activation, a[i]) * b[i]; });
}

template <class C>
__global__ void __launch_bounds__(ElementwiseArgs::kThreads)
    elementwise(const __grid_constant__ ElementwiseArgs args) {
  using T = typename C::Element;
  const int row = block_index() / args.blocks_per_row;
  const int chunk =
      block_index() % args.blocks_per_row * ElementwiseArgs::kThreads + thread_index();
  if (chunk >= args.chunks) return;
  const C a = C::read(row_at<T>(args.a, row), chunk);
  const C b = C::read(row_at<T>(args.b, row), chunk);
  combine_chunks(args, a, b).write(row_at<T>(args.out, row), chunk);
}

template <class C>
__global__ void __launch_bounds__(ScaleArgs::kThreads)
    scale_elements(const __grid_constant__ ScaleArgs args) {
  using T = typename C::Element;
  const int row = block_index() / args.blocks_per_row;
  const int chunk = block_index() % args.blocks_per_row * ScaleArgs::kThreads + thread_index();
  if (chunk >= args.chunks) return;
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

template <class C>
__global__ void __launch_bounds__(CopyRowsArgs::kThreads)
    copy_rows(const __grid_constant__ CopyRowsArgs args) {
  using T = typename C::Element;
  const int step = args.row_threads;
  const int row = block_index() * (CopyRowsArgs::kThreads / step) + thread_index() / step;
  if (row >= args.rows) return;
  const int head = row % args.heads;
  const int token = row / args.heads % args.tokens;
  const int batch = row / args.heads / args.tokens;
  const int source = args.picks != nullptr ? load(args.picks + token) : token;
  const int slot = token + (args.offsets != nullptr ? load(args.offsets + batch) : 0);
  if (source < 0 || source >= args.from_tokens || slot < 0 || slot >= args.to_tokens) return;
  const T* from = row_at<T>(args.from, batch, source, head / args.repeat);
  T* to = row_at<T>(args.to, batch, slot, head);
  for (int chunk = thread_index() % step; chunk < args.chunks; chunk += 2 * step) {
    const bool both = chunk + step < args.chunks;
    const C second = both ? C::read(from, chunk + step) : C{};
    C::read(from, chunk).write(to, chunk);
    if (both) second.write(to, chunk + step);
  }
}

}  // namespace

Entry<ElementwiseArgs> elementwise_kernel(DType dtype, bool wide) {
  return with_chunk(dtype, wide,
                    []<class C>(C) -> Entry<ElementwiseArgs> { return elementwise<C>; });
}

Entry<ScaleArgs> scale_kernel(DType dtype, bool wide) {
  return with_chunk(dtype, wide, []<class C>(C) -> Entry<ScaleArgs> { return scale_elements<C>; });
}

Entry<CopyRowsArgs> copy_rows_kernel(DType dtype, bool wide) {
  return with_chunk(dtype, wide, []<class C>(C) -> Entry<CopyRowsArgs> { return copy_rows<C>; });
}

}  // namespace plumbline::cuda
