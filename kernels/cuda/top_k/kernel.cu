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

// A NaN ranks last.
template <class T>
PLUMBLINE_DEVICE float score_of(const RouteArgs& args, const T* logits, int expert) {
  float score = widen(load(logits + expert));
  if (args.sigmoid) score = sigmoid_of(score);
  if (args.selection_bias != nullptr) score += load(args.selection_bias + expert);
  return fmaxf(score, -INFINITY);
}

// A bit for each group that takes part.
template <class T>
PLUMBLINE_DEVICE uint32_t winning_groups(const RouteArgs& args, const T* logits, int lane) {
  const int size = args.experts / args.groups;
  float best = -INFINITY, second = -INFINITY;
  for (int i = 0; lane < args.groups && i < size; ++i) {
    const float score = score_of(args, logits, lane * size + i);
    second = fmaxf(second, fminf(best, score));
    best = fmaxf(best, score);
  }
  const Ranked own = {fmaxf(best + second, -INFINITY), lane};
  int place = 0;
  for (int other = 0; other < args.groups; ++other)
    place += Ranked{__shfl_sync(~0U, own.logit, other), other}.beats(own) ? 1 : 0;
  return __ballot_sync(~0U, place < args.top_groups);
}

// Each round finds the best of those that the last round's winner beats.
template <class T>
__global__ void __launch_bounds__(RouteArgs::kThreads, 1)
    choose_experts(const __grid_constant__ RouteArgs args) {
  const int token = block_index() * (RouteArgs::kThreads / kWarpLanes) + warp_index();
  const int lane = thread_index() % kWarpLanes;
  if (token >= args.tokens) return;
  const T* logits = row_at<T>(args.logits, token);
  const uint32_t groups = args.groups > 1 ? winning_groups(args, logits, lane) : 1;
  const int group_size = args.experts / args.groups;
  Ranked last = {INFINITY, -1};
  for (int j = 0; j < args.top_k; ++j) {
    Ranked best = {-INFINITY, args.experts};
    for (int expert = lane; expert < args.experts; expert += kWarpLanes) {
      if ((groups >> expert / group_size & 1) == 0) continue;
      const Ranked next = {score_of(args, logits, expert), expert};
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
