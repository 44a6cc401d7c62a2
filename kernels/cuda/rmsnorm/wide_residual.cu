// Add and RMSNorm over rows of mixed widths, a block to a row. The second pass adds again, since
// the sum that the first one stored may be rounded.

#include "kernels/cuda/device/chunk.cuh"
#include "kernels/cuda/device/reduce.cuh"
#include "kernels/cuda/rmsnorm/args.h"

namespace plumbline::cuda {
namespace {

template <class T>
__global__ void __launch_bounds__(WideResidualArgs::kThreads)
    wide_residual(const __grid_constant__ WideResidualArgs args) {
  using Narrow = Chunk<T, false>;
  using Wide = Chunk<float, false>;
  const int token = block_index() / args.heads;
  const int head = block_index() % args.heads;
  const auto read = [&](const Rows& rows, bool wide, int i) {
    return wide ? Wide::read(row_at<float>(rows, token, head), i)[0]
                : Narrow::read(row_at<T>(rows, token, head), i)[0];
  };
  const auto write = [&](const Rows& rows, bool wide, int i, float value) {
    if (wide) return Wide{value}.write(row_at<float>(rows, token, head), i);
    Narrow{narrow<T>(value)}.write(row_at<T>(rows, token, head), i);
  };
  const bool fused = args.residual.data != nullptr;
  const auto input = [&](int i) {
    const float x = read(args.x, args.wide_x, i);
    return fused ? x + read(args.residual, args.wide_residual, i) : x;
  };

  float squares = 0;
  for (int i = thread_index(); i < args.chunks; i += WideResidualArgs::kThreads) {
    const float h = input(i);
    if (fused) write(args.sum, args.wide_sum, i, h);
    squares += h * h;
  }
  if (args.out.data == nullptr) return;
  squares = reduce(squares, WideResidualArgs::kThreads, shared_base(), Sum());
  const float scale = 1 / sqrtf(squares / static_cast<float>(args.chunks) + args.eps);
  for (int i = thread_index(); i < args.chunks; i += WideResidualArgs::kThreads) {
    const float weight = args.weight_offset + Narrow::read(args.weight, i)[0];
    write(args.out, false, i, input(i) * scale * weight);
  }
}

}  // namespace

Entry<WideResidualArgs> wide_residual_kernel(DType narrow_dtype) {
  return narrow_dtype == DType::f16 ? wide_residual<Half> : wide_residual<BFloat16>;
}

}  // namespace plumbline::cuda
