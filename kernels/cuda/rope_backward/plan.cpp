#include "kernels/cuda/rope/plan.h"

namespace plumbline::cuda {

template <>
Plan plan_op(Runtime& runtime, const RopeBackwardParams& params, ProductPath) {
  return plan_rope(runtime, "rope_backward", params.mirrored(), true);
}

}  // namespace plumbline::cuda
