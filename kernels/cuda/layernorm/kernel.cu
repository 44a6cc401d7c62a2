// LayerNorm in three passes, for the mean, the variance and the output. A row stays in registers
// between them.

#include "kernels/cuda/device/chunk.cuh"
#include "kernels/cuda/device/reduce.cuh"
#include "kernels/cuda/layernorm/args.h"

namespace plumbline::cuda {
namespace {

template <class C>
__global__ void __launch_bounds__(LayerNormArgs::kMaxThreads)
    layernorm(const __grid_constant__ LayerNormArgs args) {
  using T = typename C::Element;
  constexpr int kHeld = LayerNormArgs::kHeldChunks;
  const int step = args.row_threads;
  const int first = thread_index() & (step - 1);
  const int row = block_index() * (block_threads() / step) + thread_index() / step;
  const int chunks = row < args.rows ? args.chunks : 0;
  const auto width = static_cast<float>(args.chunks * C::kCount);
  const T* x = row_at<T>(args.x, row / args.heads, row % args.heads);
  const auto read = [&](const void* from, int chunk) {
    return from != nullptr ? C::read(from, chunk) : C{};
  };

  // Every load is issued before the first barrier, which the compiler could not move them across.
  C held[kHeld] = {}, weights[kHeld] = {}, biases[kHeld] = {};
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    if (first + i * step >= chunks) continue;
    held[i] = C::read(x, first + i * step);
    weights[i] = read(args.weight, first + i * step);
    biases[i] = read(args.bias, first + i * step);
  }
  const auto row_mean = [&](SharedAddress scratch, auto term_of) {
    float sum = 0;
    const auto add_terms = [&](const C& chunk) {
#pragma unroll
      for (int i = 0; i < C::kCount; ++i) sum += term_of(chunk[i]);
    };
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (first + i * step < chunks) add_terms(held[i]);
    }
#pragma unroll 1
    for (int chunk = first + kHeld * step; chunk < chunks; chunk += step)
      add_terms(C::read(x, chunk));
    return reduce(sum, step, scratch, Sum()) / width;
  };
  const float mean = row_mean(shared_base(), [](float value) { return value; });
  const float variance = row_mean(shared_base() + LayerNormArgs::kSharedBytes / 2,
                                  [&](float value) { return (value - mean) * (value - mean); });
  const float factor = 1 / sqrtf(variance + args.eps);

  T* out = row_at<T>(args.out, row / args.heads, row % args.heads);
  const auto write = [&](const C& values, const C& weight, const C& bias, int chunk) {
    C::of([&](int i) {
      return (values[i] - mean) * factor * (args.weight != nullptr ? weight[i] : 1) + bias[i];
    }).write(out, chunk);
  };
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    if (first + i * step < chunks) write(held[i], weights[i], biases[i], first + i * step);
  }
#pragma unroll 1
  for (int chunk = first + kHeld * step; chunk < chunks; chunk += step)
    write(C::read(x, chunk), read(args.weight, chunk), read(args.bias, chunk), chunk);
}

}  // namespace

Entry<LayerNormArgs> layernorm_kernel(DType dtype, bool wide) {
  return with_chunk(dtype, wide, []<class C>(C) { return &layernorm<C>; });
}

}  // namespace plumbline::cuda
