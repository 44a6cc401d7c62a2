#include "kernels/cuda/cross_entropy_backward/args.h"
#include "kernels/cuda/device/chunk.cuh"
#include "kernels/cuda/device/reduce.cuh"

namespace plumbline::cuda {
namespace {

// A block takes a row, which is too long for its registers, and reads it three times.
template <class C>
__global__ void __launch_bounds__(CrossEntropyBackwardArgs::kMostThreads)
    cross_entropy_backward(const __grid_constant__ CrossEntropyBackwardArgs args) {
  using T = typename C::Element;
  const int row = block_index();
  const auto fold = [&](float value, SharedAddress scratch, auto combine, auto term_of) {
    for (int chunk = thread_index(); chunk < args.chunks; chunk += args.threads) {
      const C logits = C::read(row_at<T>(args.logits, row), chunk);
#pragma unroll
      for (int i = 0; i < C::kCount; ++i) value = combine(value, term_of(logits[i]));
    }
    return reduce(value, args.threads, scratch, combine);
  };
  const float max = fold(-INFINITY, shared_base(), Max{}, [](float x) { return x; });
  const float sum = fold(0, shared_base() + CrossEntropyBackwardArgs::kSharedBytes / 2, Sum{},
                         [&](float x) { return expf(x - max); });
  const int target = load(args.targets + row);
  const float dout = load(row_at<float>(args.dout, row));
  for (int chunk = thread_index(); chunk < args.chunks; chunk += args.threads) {
    const C logits = C::read(row_at<T>(args.logits, row), chunk);
    C::of([&](int i) {
      const float wanted = chunk * C::kCount + i == target ? 1 : 0;
      return target < 0 ? 0 : dout * (expf(logits[i] - max) / sum - wanted);
    }).write(row_at<T>(args.dlogits, row), chunk);
  }
}

}  // namespace

Entry<CrossEntropyBackwardArgs> cross_entropy_backward_kernel(DType dtype, bool wide) {
  return with_chunk(dtype, wide, []<class C>(C) { return &cross_entropy_backward<C>; });
}

}  // namespace plumbline::cuda
