#include "kernels/cuda/top_k/plan.h"

namespace plumbline::cuda {

template <>
Plan plan_op(Runtime& runtime, const TopKParams& params, ProductPath) {
  return plan_routing(runtime, "top_k", top_k_kernel(params.logits.dtype),
                      {params.logits, params.choices}, params);
}

}  // namespace plumbline::cuda
