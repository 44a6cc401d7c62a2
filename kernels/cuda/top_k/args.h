#pragma once

#include "kernels/cuda/device/args.h"

namespace plumbline::cuda {

// Both routing ops. A warp takes a token.
struct RouteArgs {
  static constexpr int kThreads = 128;

  Rows logits, choices, weights;
  const void* expert_scales;  // optional
  int tokens, experts, top_k;
  bool renormalise, sigmoid;
  float factor;
  const float* selection_bias;  // optional
  int groups, top_groups;       // a lane takes a group
};
Entry<RouteArgs> top_k_kernel(DType dtype);
Entry<RouteArgs> route_weights_kernel(DType dtype);

}  // namespace plumbline::cuda
