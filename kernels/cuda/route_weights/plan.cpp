#include "kernels/cuda/top_k/plan.h"

namespace plumbline::cuda {

template <>
Plan plan_op(Runtime& runtime, const RouteWeightsParams& params, ProductPath) {
  return plan_routing(runtime, "route_weights", route_weights_kernel(params.logits.dtype), params);
}

}  // namespace plumbline::cuda
