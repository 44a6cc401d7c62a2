// RMSNorm, fused with the residual add. A row stays in registers between its two passes.

#include "kernels/cuda/device/chunk.cuh"
#include "kernels/cuda/device/reduce.cuh"
#include "kernels/cuda/rmsnorm/args.h"

namespace plumbline::cuda {
namespace {

template <class C>
__global__ void __launch_bounds__(RmsNormArgs::kMaxThreads)
    rmsnorm(const __grid_constant__ RmsNormArgs args) {
  using T = typename C::Element;
  constexpr int kHeld = RmsNormArgs::kHeldChunks;
  const int step = args.row_threads;
  const int first = thread_index() & (step - 1);
  const int row = block_index() * (block_threads() / step) + thread_index() / step;
  const int chunks = row < args.rows ? args.chunks : 0;
  const auto row_in = [&](const Rows& rows) {
    return row_at<T>(rows, row / args.heads, row % args.heads);
  };
  const bool fused = args.residual.data != nullptr;
  const T* x = row_in(args.x);
  const T* residual = fused ? row_in(args.residual) : nullptr;
  T* sum = fused ? row_in(args.sum) : nullptr;

  float squares = 0;
  const auto first_pass = [&](C& h, const C& addend, int chunk) {
    if (fused) {
      h = C::of([&](int i) { return h[i] + addend[i]; });
      h.write(sum, chunk);
    }
#pragma unroll
    for (int i = 0; i < C::kCount; ++i) squares += h[i] * h[i];
  };
  // Every load is issued before the first store, which the compiler could not move them across.
  C held[kHeld] = {};
  C addends[kHeld] = {};
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    const int chunk = first + i * step;
    if (chunk < chunks) held[i] = C::read(x, chunk);
    if (chunk < chunks && fused) addends[i] = C::read(residual, chunk);
  }
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    if (first + i * step < chunks) first_pass(held[i], addends[i], first + i * step);
  }
#pragma unroll 1
  for (int chunk = first + kHeld * step; chunk < chunks; chunk += step) {
    C h = C::read(x, chunk);
    first_pass(h, fused ? C::read(residual, chunk) : C{}, chunk);
  }
  C weights[kHeld] = {};
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    if (first + i * step < chunks) weights[i] = C::read(args.weight, first + i * step);
  }

  squares = reduce(squares, step, shared_base(), Sum());
  const float scale = 1 / sqrtf(squares / static_cast<float>(args.chunks * C::kCount) + args.eps);

  T* out = row_in(args.out);
  const auto second_pass = [&](const C& h, const C& weight, int chunk) {
    C::of([&](int i) { return h[i] * scale * (args.weight_offset + weight[i]); }).write(out, chunk);
  };
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    if (first + i * step < chunks) second_pass(held[i], weights[i], first + i * step);
  }
#pragma unroll 1
  for (int chunk = first + kHeld * step; chunk < chunks; chunk += step) {
    second_pass(C::read(fused ? sum : x, chunk), C::read(args.weight, chunk), chunk);
  }
}

}  // namespace

Entry<RmsNormArgs> rmsnorm_kernel(DType dtype, bool wide) {
  return with_chunk(dtype, wide, []<class C>(C) { return &rmsnorm<C>; });
}

}  // namespace plumbline::cuda
