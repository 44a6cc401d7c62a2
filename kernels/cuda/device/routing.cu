// The choice of experts, and their weights.

#include "kernels/cuda/device/chunk.cuh"
#include "kernels/cuda/device/expert_args.h"
#include "kernels/cuda/device/reduce.cuh"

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

PLUMBLINE_DEVICE int token_of_warp() {
  return block_index() * (RouteArgs::kThreads / kWarpLanes) + warp_index();
}

// Each round finds the best of those that the last round's winner beats.
template <class T>
__global__ void __launch_bounds__(RouteArgs::kThreads)
    choose_experts(const __grid_constant__ RouteArgs args) {
  const int token = token_of_warp();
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

template <class T>
__global__ void __launch_bounds__(RouteArgs::kThreads)
    weigh_choices(const __grid_constant__ RouteArgs args) {
  const int token = token_of_warp();
  const int lane = thread_index() % kWarpLanes;
  if (token >= args.tokens) return;
  const auto chosen = [&](int j) {
    return lesser(greater(load(row_at<int32_t>(args.choices, token) + j), 0), args.experts - 1);
  };
  const auto logit = [&](int expert) {
    return widen(load(row_at<T>(args.logits, token) + expert));
  };
  const auto term = [&](int i) { return logit(args.renormalise ? chosen(i) : i); };
  const int terms = args.renormalise ? args.top_k : args.experts;
  float max = -INFINITY;
  for (int i = lane; i < terms; i += kWarpLanes) max = fmaxf(max, term(i));
  max = reduce(max, kWarpLanes, 0, Max{});
  float sum = 0;
  for (int i = lane; i < terms; i += kWarpLanes) sum += expf(term(i) - max);
  sum = reduce(sum, kWarpLanes, 0, Sum{});
  for (int j = lane; j < args.top_k; j += kWarpLanes) {
    const int expert = chosen(j);
    const T* scales = static_cast<const T*>(args.expert_scales);
    const float scale = scales != nullptr ? widen(load(scales + expert)) : 1;
    store(row_at<float>(args.weights, token) + j, expf(logit(expert) - max) / sum * scale);
  }
}

}  // namespace

Entry<RouteArgs> top_k_kernel(DType dtype) {
  return with_chunk(dtype, false, []<class C>(C) -> Entry<RouteArgs> {
    return choose_experts<typename C::Element>;
  });
}

Entry<RouteArgs> route_weights_kernel(DType dtype) {
  return with_chunk(dtype, false, []<class C>(C) -> Entry<RouteArgs> {
    return weigh_choices<typename C::Element>;
  });
}

}  // namespace plumbline::cuda
