#include "kernels/cuda/device/chunk.cuh"
#include "kernels/cuda/gated_activation_backward/args.h"

namespace plumbline::cuda {
namespace {

// An activation is x times a share. Its slope is share + x * (the share's slope).
PLUMBLINE_DEVICE void activate_with_slope(Activation activation, float x, float& value,
                                          float& slope) {
  if (activation == Activation::relu) {
    value = x < 0 ? 0 : x;
    slope = x > 0 ? 1 : 0;
  } else if (activation == Activation::gelu_erf) {
    const float share = 0.5F * erfcf(-0.7071067812F * x);
    value = x * share;
    slope = share + x * 0.3989422804F * expf(-0.5F * x * x);
  } else {
    const bool silu = activation == Activation::silu;
    const float logit = silu ? x : x * (1.5957691216F + 0.0713548163F * x * x);
    const float steepness = silu ? 1 : 1.5957691216F + 0.2140644488F * x * x;
    // The exponent is never positive, so neither tail overflows or cancels.
    const float small = expf(-fabsf(logit));
    const float large = 1 / (1 + small);
    value = x * (logit < 0 ? small : 1) * large;
    slope = ((logit < 0 ? small : 1) + x * steepness * small * large) * large;
  }
}

template <class C>
__global__ void __launch_bounds__(ChunkGrid::kThreads)
    gated_backward(const __grid_constant__ GatedBackwardArgs args) {
  using T = typename C::Element;
  const auto [row, chunk] = place_in(args.grid);
  if (chunk >= args.grid.chunks) return;
  const C gate = C::read(row_at<T>(args.gate, row), chunk);
  const C up = C::read(row_at<T>(args.up, row), chunk);
  const C dout = C::read(row_at<T>(args.dout, row), chunk);
  float values[C::kCount];
  float slopes[C::kCount];
#pragma unroll
  for (int i = 0; i < C::kCount; ++i)
    activate_with_slope(args.activation, gate[i], values[i], slopes[i]);
  C::of([&](int i) {
    return dout[i] * up[i] * slopes[i];
  }).write(row_at<T>(args.dgate, row), chunk);
  C::of([&](int i) { return dout[i] * values[i]; }).write(row_at<T>(args.dup, row), chunk);
}

}  // namespace

Entry<GatedBackwardArgs> gated_backward_kernel(DType dtype, bool wide) {
  return with_chunk(dtype, wide, []<class C>(C) { return &gated_backward<C>; });
}

}  // namespace plumbline::cuda
