#pragma once

#include "kernels/cuda/planning.h"
#include "kernels/cuda/top_k/args.h"

namespace plumbline::cuda {

inline Plan plan_routing(Runtime& runtime, const std::string& stem, Entry<RouteArgs> kernel,
                         const RouteWeightsParams& params, const TopKParams& ranking = {}) {
  const RouteArgs args = {.logits = rows_of(params.logits),
                          .choices = rows_of(params.choices),
                          .weights = rows_of(params.weights),
                          .expert_scales = params.expert_scales.data,
                          .tokens = as_int(params.logits.rows()),
                          .experts = as_int(params.logits.width()),
                          .top_k = as_int(params.choices.width()),
                          .renormalise = params.renormalise,
                          .sigmoid = params.sigmoid || ranking.sigmoid,
                          .factor = params.factor,
                          .selection_bias = ranking.selection_bias.as<float>(),
                          .groups = as_int(ranking.groups),
                          .top_groups = as_int(ranking.top_groups)};
  const Grid grid = {ceil_div(args.tokens, RouteArgs::kThreads / 32), RouteArgs::kThreads};
  return one_launch(runtime, kernel_name(stem, params.logits.dtype), kernel, grid, args);
}

}  // namespace plumbline::cuda
