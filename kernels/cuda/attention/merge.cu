#include "kernels/cuda/attention/partials.cuh"

namespace plumbline::cuda {
namespace {

template <class T>
__global__ void __launch_bounds__(MergeArgs::kThreads, 1)
    merge_splits(const __grid_constant__ MergeArgs merge) {
  constexpr int kAtOnce = 16;  // loads in flight together: this kernel is all latency
  const AttentionArgs& args = merge.attention;
  const int row_threads = args.value_dim / 4;
  const int64_t item = int64_t{block_index()} * MergeArgs::kThreads + thread_index();
  const int row = static_cast<int>(item / row_threads);
  const int channel = 4 * static_cast<int>(item - int64_t{row} * row_threads);
  await_previous_kernel();
  if (row >= args.batch * args.tokens * args.heads) return;

  PartialRow merged;
#pragma unroll 1
  for (int first = 0; first < merge.partials.splits; first += kAtOnce) {
    PartialRow parts[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i >= merge.partials.splits) continue;
      const int64_t place = int64_t{row} * merge.partials.splits + first + i;
      parts[i] = {
          load(reinterpret_cast<Totals*>(merge.partials.totals) + place),
          load(reinterpret_cast<Four*>(merge.partials.values + place * args.value_dim + channel))};
    }
#pragma unroll
    for (const PartialRow& part : parts) merged.absorb(part, logit_per_score(args) * kLog2E);
  }
  merged.finish<T>(args, row / args.heads / args.tokens, row / args.heads % args.tokens,
                   row % args.heads, channel);
}

}  // namespace

Entry<MergeArgs> merge_splits_kernel(DType dtype) {
  return dtype == DType::f16 ? merge_splits<Half> : merge_splits<BFloat16>;
}

}  // namespace plumbline::cuda
