// Quantised weights on a few tokens. Memory bounds the product: a warp reads a row once, where it
// lies, for up to four tokens.

#include "kernels/cuda/device/reduce.cuh"
#include "kernels/cuda/linear/quantised_runs.cuh"

namespace plumbline::cuda {
namespace {

template <class T, Decoder kDecoder>
__global__ void __launch_bounds__(QuantisedArgs::kThreads)
    quantised_product(const __grid_constant__ QuantisedArgs args) {
  using C = Chunk<T, true>;
  using Args = QuantisedArgs;
  const int blocks = steps_over(args.matrix.rows, Args::kWarps);
  const int row = block_index() % blocks * Args::kWarps + thread_index() / kWarpLanes;
  const int first = block_index() / blocks * Args::kTokens;
  const int tokens = lesser(Args::kTokens, args.tokens - first);
  const int lane = thread_index() % kWarpLanes;
  if (row >= args.matrix.rows) return;
  float sums[Args::kTokens] = {};
  for (int k = lane * Args::kRun; k < args.matrix.depth; k += kWarpLanes * Args::kRun) {
    const DecodedRun weights = decode_run(args.matrix, kDecoder, row, k);
#pragma unroll
    for (int token = 0; token < Args::kTokens; ++token) {
      if (token >= tokens) continue;
#pragma unroll
      for (int done = 0; done < Args::kRun; done += C::kCount) {
        const C x = C::read(row_at<T>(args.x, first + token), (k + done) / C::kCount);
#pragma unroll
        for (int i = 0; i < C::kCount; ++i) sums[token] += weights.at[done + i] * x[i];
      }
    }
  }
  const float bias = args.bias != nullptr ? widen(load(static_cast<const T*>(args.bias) + row)) : 0;
#pragma unroll
  for (int token = 0; token < Args::kTokens; ++token) {
    if (token >= tokens) continue;
    const float sum = reduce(sums[token], kWarpLanes, 0, Sum{});
    if (lane == 0) store(row_at<T>(args.out, first + token) + row, narrow<T>(sum + bias));
  }
}

// An id is clamped to the table, so that a bad one cannot reach outside it.
template <class T>
__global__ void __launch_bounds__(QuantisedArgs::kThreads)
    quantised_lookup(const __grid_constant__ QuantisedArgs args) {
  constexpr int kRun = QuantisedArgs::kRun;
  const int row = lesser(greater(load(args.ids + block_index()), 0), args.matrix.rows - 1);
  for (int k = thread_index() * kRun; k < args.matrix.depth; k += QuantisedArgs::kThreads * kRun) {
    const DecodedRun values = decode_run(args.matrix, args.matrix.decoder, row, k);
#pragma unroll
    for (int i = 0; i < kRun; ++i)
      store(row_at<T>(args.out, block_index()) + k + i, narrow<T>(values.at[i]));
  }
}

}  // namespace

Entry<QuantisedArgs> quantised_product_kernel(DType dtype, Decoder decoder) {
  return with_element(dtype, [&]<class T>(T) {
    const Entry<QuantisedArgs> by_decoder[] = {
        &quantised_product<T, Decoder::q8_0>, &quantised_product<T, Decoder::q4_0>,
        &quantised_product<T, Decoder::q5_0>, &quantised_product<T, Decoder::q4_k>,
        &quantised_product<T, Decoder::q6_k>, &quantised_product<T, Decoder::fp8>};
    return by_decoder[static_cast<int>(decoder)];
  });
}

Entry<QuantisedArgs> quantised_lookup_kernel(DType dtype) {
  return with_element(dtype, []<class T>(T) { return &quantised_lookup<T>; });
}

}  // namespace plumbline::cuda
