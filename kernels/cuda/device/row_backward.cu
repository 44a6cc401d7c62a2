// The backward passes of RMSNorm and the gated activations, and the sums behind weight gradients.

#include "kernels/cuda/device/backward_args.h"
#include "kernels/cuda/device/chunk.cuh"
#include "kernels/cuda/device/reduce.cuh"

namespace plumbline::cuda {
namespace {

// A row is read twice, the second time from the cache.
template <class C>
__global__ void __launch_bounds__(RmsNormBackwardArgs::kMaxThreads)
    norm_backward(const __grid_constant__ RmsNormBackwardArgs args) {
  using T = typename C::Element;
  constexpr int kHeld = RmsNormBackwardArgs::kHeldChunks;
  const int step = block_threads();
  const auto width = static_cast<float>(args.chunks * C::kCount);
  float* partial = args.partials + int64_t{block_index()} * args.chunks * C::kCount;
  float held[kHeld][C::kCount] = {};
  for (int row = block_index(); row < args.rows; row += grid_blocks()) {
    const auto row_in = [&](const Rows& rows) {
      return row_at<T>(rows, row / args.heads, row % args.heads);
    };
    float squares = 0;
    float products = 0;
    for (int chunk = thread_index(); chunk < args.chunks; chunk += step) {
      const C x = C::read(row_in(args.x), chunk);
      const C dout = C::read(row_in(args.dout), chunk);
      const C weight = C::read(args.weight, chunk);
#pragma unroll
      for (int i = 0; i < C::kCount; ++i) {
        squares += x[i] * x[i];
        products += x[i] * dout[i] * (args.weight_offset + weight[i]);
      }
    }
    // Each sum's barrier frees the other's scratch.
    squares = reduce(squares, step, shared_base(), Sum());
    products = reduce(products, step, shared_base() + RmsNormBackwardArgs::kSharedBytes / 2, Sum());
    const float factor = 1 / sqrtf(squares / width + args.eps);
    const float mean = products * factor / width;

    const auto write_chunk = [&](int chunk, auto add_term) {
      const C x = C::read(row_in(args.x), chunk);
      const C dout = C::read(row_in(args.dout), chunk);
      const C weight = C::read(args.weight, chunk);
      const C dsum = args.dsum.data != nullptr ? C::read(row_in(args.dsum), chunk) : C{};
      C::of([&](int i) {
        return factor * (dout[i] * (args.weight_offset + weight[i]) - x[i] * factor * mean) +
               dsum[i];
      }).write(row_in(args.dx), chunk);
#pragma unroll
      for (int i = 0; i < C::kCount; ++i) add_term(i, dout[i] * x[i] * factor);
    };
#pragma unroll
    for (int h = 0; h < kHeld; ++h) {
      if (thread_index() + h * step < args.chunks)
        write_chunk(thread_index() + h * step, [&](int i, float term) { held[h][i] += term; });
    }
#pragma unroll 1
    for (int chunk = thread_index() + kHeld * step; chunk < args.chunks; chunk += step) {
      write_chunk(chunk, [&](int i, float term) {
        float* sum = partial + chunk * C::kCount + i;
        store(sum, term + (row == block_index() ? 0 : load(sum)));
      });
    }
  }
#pragma unroll
  for (int i = 0; i < kHeld * C::kCount; ++i) {
    const int chunk = thread_index() + i / C::kCount * step;
    if (chunk < args.chunks)
      store(partial + chunk * C::kCount + i % C::kCount, held[i / C::kCount][i % C::kCount]);
  }
}

// Each warp takes a share of the rows.
template <class T>
__global__ void __launch_bounds__(ColumnSumArgs::kThreads)
    column_sum(const __grid_constant__ ColumnSumArgs args) {
  constexpr int kWarps = ColumnSumArgs::kThreads / kWarpLanes;
  const int column = block_index() * kWarpLanes + thread_index() % kWarpLanes;
  float sum = 0;
  for (int row = thread_index() / kWarpLanes; column < args.columns && row < args.rows;
       row += kWarps) {
    sum += args.from_floats ? load(row_at<float>(args.from, row) + column)
                            : widen(load(row_at<T>(args.from, row) + column));
  }
  const SharedAddress own = shared_base() + thread_index() * sizeof(float);
  store_shared(own, sum);
  sync_block();
  if (thread_index() >= kWarpLanes || column >= args.columns) return;
  for (int warp = 1; warp < kWarps; ++warp)
    sum += load_shared<float>(own + warp * kWarpLanes * sizeof(float));
  store(static_cast<T*>(args.out) + column, narrow<T>(sum));
}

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
__global__ void __launch_bounds__(GatedBackwardArgs::kThreads)
    gated_backward(const __grid_constant__ GatedBackwardArgs args) {
  using T = typename C::Element;
  const int row = block_index() / args.blocks_per_row;
  const int chunk =
      block_index() % args.blocks_per_row * GatedBackwardArgs::kThreads + thread_index();
  if (chunk >= args.chunks) return;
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

Entry<RmsNormBackwardArgs> rmsnorm_backward_kernel(DType dtype, bool wide) {
  return with_chunk(dtype, wide,
                    []<class C>(C) -> Entry<RmsNormBackwardArgs> { return norm_backward<C>; });
}

Entry<ColumnSumArgs> column_sum_kernel(DType dtype) {
  return with_chunk(dtype, false, []<class C>(C) -> Entry<ColumnSumArgs> {
    return column_sum<typename C::Element>;
  });
}

Entry<GatedBackwardArgs> gated_backward_kernel(DType dtype, bool wide) {
  return with_chunk(dtype, wide,
                    []<class C>(C) -> Entry<GatedBackwardArgs> { return gated_backward<C>; });
}

}  // namespace plumbline::cuda
