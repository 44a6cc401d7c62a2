#include "kernels/cuda/device/chunk.cuh"
#include "kernels/cuda/top_k/args.h"

namespace plumbline::cuda {
namespace {

// Orders experts by their logits, and equal ones by their indices.
struct Ranked {
  float logit;
  int expert;

  PLUMBLINE_DEVICE bool beats(const Ranked& other) const {
    return logit > other.logit || (logit == other.logit && expert < other.expert);
  }
};

// Each round finds the best of those that the last round's winner beats.
template <class T>
__global__ void __launch_bounds__(RouteArgs::kThreads)
    choose_experts(const __grid_constant__ RouteArgs args) {
  const int token = block_index() * (RouteArgs::kThreads / kWarpLanes) + warp_index();
  const int lane = thread_index() % kWarpLanes;
  if (token >= args.tokens) return;
  const T* logits = row_at<T>(args.logits, token);
  Ranked last = {INFINITY, -1};
  for (int j = 0; j < args.top_k; ++j) {
    Ranked best = {-INFINITY, args.experts};
    for (int expert = lane; expert < args.experts; expert += kWarpLanes) {
      const Ranked next = {fmaxf(widen(load(logits + expert)), -INFINITY), expert};  // drops a NaN
      if (last.beats(next) && next.beats(best)) best = next;
    }
#pragma unroll
    for (int distance = 1; distance < kWarpLanes; distance *= 2) {
      const Ranked other = {shuffle_xor(best.logit, distance), shuffle_xor(best.expert, distance)};
      if (other.beats(best)) best = other;
    }
    if (lane == 0) store(row_at<int32_t>(args.choices, token) + j, best.expert);
    last = best;
  }
}

}  // namespace

Entry<RouteArgs> top_k_kernel(DType dtype) {
  return with_element(dtype, []<class T>(T) { return &choose_experts<T>; });
}

}  // namespace plumbline::cuda
