#include "kernels/cuda/device/chunk.cuh"
#include "kernels/cuda/device/reduce.cuh"
#include "kernels/cuda/output_gate/args.h"

namespace plumbline::cuda {
namespace {

template <class C>
__global__ void __launch_bounds__(OutputGateArgs::kThreads)
    gate_heads(const __grid_constant__ OutputGateArgs args) {
  using T = typename C::Element;
  const int wanted = block_index() * (OutputGateArgs::kThreads / args.row_threads) +
                     thread_index() / args.row_threads;
  const int row = lesser(wanted, args.rows - 1);
  const int first = thread_index() % args.row_threads;
  const auto of_row = [&](const Rows& rows) {
    return row_at<T>(rows, row / args.heads, row % args.heads);
  };
  float factor = 1;
  if (args.weight != nullptr) {
    float squares = 0;
    for (int chunk = first; chunk < args.chunks; chunk += args.row_threads) {
      const C x = C::read(of_row(args.x), chunk);
#pragma unroll
      for (int i = 0; i < C::kCount; ++i) squares += x[i] * x[i];
    }
    const float mean = reduce(squares, lesser(args.row_threads, kWarpLanes), 0, Sum{}) /
                           static_cast<float>(args.chunks * C::kCount) +
                       args.eps;
    factor = mean == 0 ? 0 : rsqrtf(mean);
  }
  const float common = args.uniform ? widen(load(of_row(args.gate))) : 0;
  for (int chunk = first; row == wanted && chunk < args.chunks; chunk += args.row_threads) {
    const C x = C::read(of_row(args.x), chunk);
    const C gates = args.uniform ? C{} : C::read(of_row(args.gate), chunk);
    const C weights = args.weight != nullptr ? C::read(args.weight, chunk) : C{};
    C::of([&](int i) {
      const float gate = args.uniform ? common : gates[i];
      return x[i] * (args.weight != nullptr ? factor * weights[i] : 1) * (args.sigmoid ? 1 : gate) *
             sigmoid_of(gate);
    }).write(of_row(args.out), chunk);
  }
}

}  // namespace

Entry<OutputGateArgs> output_gate_kernel(DType dtype, bool wide) {
  return with_chunk(dtype, wide, []<class C>(C) { return &gate_heads<C>; });
}

}  // namespace plumbline::cuda
