#include "kernels/cuda/device/chunk.cuh"
#include "kernels/cuda/device/reduce.cuh"
#include "kernels/cuda/top_k/args.h"

namespace plumbline::cuda {
namespace {

template <class T>
__global__ void __launch_bounds__(RouteArgs::kThreads)
    weigh_choices(const __grid_constant__ RouteArgs args) {
  const int token = block_index() * (RouteArgs::kThreads / kWarpLanes) + warp_index();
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
  const auto share = [&](float x) { return args.sigmoid ? sigmoid_of(x) : expf(x - max); };
  float sum = 0;
  for (int i = lane; i < terms; i += kWarpLanes) sum += share(term(i));
  sum = reduce(sum, kWarpLanes, 0, Sum{});
  if (args.sigmoid) sum = args.renormalise ? sum + 1e-20F : 1;
  for (int j = lane; j < args.top_k; j += kWarpLanes) {
    const int expert = chosen(j);
    const T* scales = static_cast<const T*>(args.expert_scales);
    const float scale = scales != nullptr ? widen(load(scales + expert)) : 1;
    store(row_at<float>(args.weights, token) + j, share(logit(expert)) / sum * scale * args.factor);
  }
}

}  // namespace

Entry<RouteArgs> route_weights_kernel(DType dtype) {
  return with_element(dtype, []<class T>(T) { return &weigh_choices<T>; });
}

}  // namespace plumbline::cuda
