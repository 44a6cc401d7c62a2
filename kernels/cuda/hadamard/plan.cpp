#include <cmath>

#include "kernels/cuda/hadamard/args.h"
#include "kernels/cuda/planning.h"

namespace plumbline::cuda {

template <>
Plan plan_op(Runtime& runtime, const HadamardParams& params, ProductPath) {
  static_assert(HadamardArgs::kWarpColumns % HadamardParams::kMaxOrder == 0);
  const HadamardArgs args = {rows_of(params.x), rows_of(params.out), as_int(params.x.width()),
                             as_int(params.order), 1 / std::sqrt(static_cast<float>(params.order))};
  const Grid grid = {params.x.rows() * ceil_div(args.width, HadamardArgs::kWarpColumns),
                     HadamardArgs::kThreads};
  return one_launch(runtime, kernel_name("hadamard", params.x.dtype),
                    hadamard_kernel(params.x.dtype), grid, args);
}

}  // namespace plumbline::cuda
