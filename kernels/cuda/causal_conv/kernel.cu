#include "kernels/cuda/causal_conv/args.h"
#include "kernels/cuda/device/chunk.cuh"

namespace plumbline::cuda {
namespace {

template <class C>
__global__ void __launch_bounds__(ChunkGrid::kThreads)
    convolve(const __grid_constant__ ConvArgs args) {
  using T = typename C::Element;
  const ChunkPlace place = place_in(args.grid);
  const int chunk = place.chunk;
  if (chunk >= args.grid.chunks) return;
  const int batch = place.row / args.runs;
  const int first = place.row % args.runs * ConvArgs::kRunTokens;
  const int length = clamped_length(args.lengths, batch, args.tokens);
  // A token below 0 lies in the state.
  const auto input = [&](int token) {
    if (token >= 0) return C::read(row_at<T>(args.x, batch, token), chunk);
    return args.state.data != nullptr
               ? C::read(row_at<T>(args.state, batch, args.taps - 1 + token), chunk)
               : C{};
  };
  float weights[ConvArgs::kMaxTaps][C::kCount];
#pragma unroll
  for (int tap = 0; tap < ConvArgs::kMaxTaps; ++tap) {
#pragma unroll
    for (int i = 0; i < C::kCount; ++i)
      weights[tap][i] =
          tap < args.taps ? widen(load(row_at<T>(args.weight, chunk * C::kCount + i) + tap)) : 0;
  }
  const C bias = args.bias != nullptr ? C::read(args.bias, chunk) : C{};
#pragma unroll 1
  for (int token = first; token < lesser(first + ConvArgs::kRunTokens, args.tokens); ++token) {
    float sums[C::kCount] = {};
#pragma unroll
    for (int tap = 0; tap < ConvArgs::kMaxTaps; ++tap) {
      if (tap >= args.taps || token >= length) break;
      const C x = input(token + 1 - args.taps + tap);
#pragma unroll
      for (int i = 0; i < C::kCount; ++i) sums[i] += weights[tap][i] * x[i];
    }
    C::of([&](int i) {
      const float sum = token < length ? sums[i] + bias[i] : 0;
      return args.silu ? sum * sigmoid_of(sum) : sum;
    }).write(row_at<T>(args.out, batch, token), chunk);
  }
#pragma unroll 1
  for (int row = 0; first == 0 && args.state_out.data != nullptr && row < args.taps - 1; ++row)
    input(length + 1 - args.taps + row).write(row_at<T>(args.state_out, batch, row), chunk);
}

}  // namespace

Entry<ConvArgs> conv_kernel(DType dtype, bool wide) {
  return with_chunk(dtype, wide, []<class C>(C) { return &convolve<C>; });
}

}  // namespace plumbline::cuda
