// The experts on a few tokens. Memory bounds them: a warp reads a row of a matrix once, where it
// lies, for one token.

#include "kernels/cuda/device/reduce.cuh"
#include "kernels/cuda/experts/experts.cuh"

namespace plumbline::cuda {
namespace {

// This lane's part of the product of `input` with one row.
template <class C>
PLUMBLINE_DEVICE float partial_dot(const ExpertMatrices& matrices, int expert, int row,
                                   const void* input) {
  const int lane = thread_index() % kWarpLanes;
  float sum = 0;
  if (matrices.scales.data == nullptr) {
    const auto* weights = row_at<typename C::Element>(matrices.values, expert, row);
#pragma unroll 4
    for (int chunk = lane; chunk < matrices.depth / C::kCount; chunk += kWarpLanes) {
      const C w = C::read(weights, chunk);
      const C x = C::read(input, chunk);
#pragma unroll
      for (int i = 0; i < C::kCount; ++i) sum += w[i] * x[i];
    }
    return sum;
  }
  constexpr int kValues = kMxfp4BlockValues;
  const uint8_t* bytes = row_at<uint8_t>(matrices.values, expert, row);
  for (int block = lane; block < matrices.depth / kValues; block += kWarpLanes) {
    float part = 0;
    if constexpr (C::kCount > 1) {
      const Bytes16 codes = load(reinterpret_cast<const Bytes16*>(bytes) + block);
#pragma unroll
      for (int first = 0; first < kValues; first += C::kCount) {
        const C x = C::read(input, (block * kValues + first) / C::kCount);
#pragma unroll
        for (int i = 0; i < C::kCount; ++i)
          part += mxfp4_value(codes.at[first / 8], first % 8 + i) * x[i];
      }
    } else {
#pragma unroll 2
      for (int i = block * kValues; i < (block + 1) * kValues; ++i)
        part += mxfp4_value(load(bytes + i / 2), i % 2) * C::read(input, i)[0];
    }
    sum += part * mxfp4_scale(row_at<uint8_t>(matrices.scales, expert, row), block);
  }
  return sum;
}

template <class C>
__global__ void __launch_bounds__(ExpertArgs::kThreads)
    expert_hidden(const __grid_constant__ ExpertArgs args) {
  using T = typename C::Element;
  const int blocks = steps_over(args.down.depth, ExpertArgs::kWarps);
  const int choice = block_index() / blocks;
  const int channel = block_index() % blocks * ExpertArgs::kWarps + warp_index();
  if (channel >= args.down.depth) return;
  const int expert = expert_of(args, choice);
  const T* x = row_at<T>(args.x, choice / args.top_k);
  const auto project = [&](int which) {
    const int row = gate_up_row(args, channel, which);
    return reduce(partial_dot<C>(args.gate_up, expert, row, x), kWarpLanes, 0, Sum{}) +
           bias_of<T>(args.gate_up, expert, row);
  };
  const float gate = project(0);
  const float hidden = expert_gate(args, gate, project(1));
  if (thread_index() % kWarpLanes == 0)
    store(row_at<T>(args.hidden, choice) + channel, narrow<T>(hidden));
}

template <class C>
__global__ void __launch_bounds__(ExpertArgs::kThreads)
    expert_output(const __grid_constant__ ExpertArgs args) {
  using T = typename C::Element;
  const int blocks = steps_over(args.down.rows, ExpertArgs::kWarps);
  const int token = block_index() / blocks;
  const int feature = block_index() % blocks * ExpertArgs::kWarps + warp_index();
  if (feature >= args.down.rows) return;
  const bool first_lane = thread_index() % kWarpLanes == 0;
  float sum = 0;
  for (int j = 0; j < args.top_k; ++j) {
    const int choice = token * args.top_k + j;
    const int expert = expert_of(args, choice);
    const float part = partial_dot<C>(args.down, expert, feature, row_at<T>(args.hidden, choice));
    sum += load(row_at<float>(args.weights, token) + j) *
           (part + (first_lane ? bias_of<T>(args.down, expert, feature) : 0));
  }
  sum = reduce(sum, kWarpLanes, 0, Sum{});
  if (first_lane) store(row_at<T>(args.out, token) + feature, narrow<T>(sum));
}

}  // namespace

Entry<ExpertArgs> expert_hidden_kernel(DType dtype, bool wide) {
  return with_chunk(dtype, wide, []<class C>(C) { return &expert_hidden<C>; });
}

Entry<ExpertArgs> expert_output_kernel(DType dtype, bool wide) {
  return with_chunk(dtype, wide, []<class C>(C) { return &expert_output<C>; });
}

}  // namespace plumbline::cuda
