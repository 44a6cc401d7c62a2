#include "kernels/cuda/device/chunk.cuh"
#include "kernels/cuda/device/reduce.cuh"
#include "kernels/cuda/rmsnorm_backward/args.h"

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

}  // namespace

Entry<RmsNormBackwardArgs> rmsnorm_backward_kernel(DType dtype, bool wide) {
  return with_chunk(dtype, wide, []<class C>(C) { return &norm_backward<C>; });
}

}  // namespace plumbline::cuda
