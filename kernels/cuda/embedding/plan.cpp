#include "kernels/cuda/planning.h"

namespace plumbline::cuda {

template <>
Plan plan_op(Runtime& runtime, const EmbeddingParams& params, ProductPath) {
  const TensorView table = params.table.split(1, 1).split(0, 1);
  const TensorView out = params.out.split(1, 1).split(0, 1);
  return {.name = kernel_name("embedding", out.dtype, all_wide({table, out})),
          .batch_invariant = true,
          .run = [=, ids = params.ids.as<int32_t>(), &runtime](std::byte*) {
            copy_rows(runtime, table, out, nullptr, ids);
          }};
}

}  // namespace plumbline::cuda
