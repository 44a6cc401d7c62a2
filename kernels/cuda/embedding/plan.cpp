#include "kernels/cuda/linear/quantised_args.h"
#include "kernels/cuda/planning.h"

namespace plumbline::cuda {

template <>
Plan plan_op(Runtime& runtime, const EmbeddingParams& params, ProductPath) {
  if (const Weight matrix = params.matrix(); !matrix.is_dense()) {
    const DType dtype = params.out.dtype;
    return one_launch(runtime, kernel_name("embedding_decoded", dtype),
                      quantised_lookup_kernel(dtype), {params.out.rows(), QuantisedArgs::kThreads},
                      QuantisedArgs{.matrix = quantised_matrix(matrix),
                                    .out = rows_of(params.out),
                                    .ids = params.ids.as<int32_t>()});
  }
  const TensorView table = params.table.split(1, 1).split(0, 1);
  const TensorView out = params.out.split(1, 1).split(0, 1);
  return {.name = kernel_name("embedding", out.dtype, all_wide({table, out})),
          .batch_invariant = true,
          .run = [=, ids = params.ids.as<int32_t>(), &runtime](std::byte*) {
            copy_rows(runtime, table, out, nullptr, ids);
          }};
}

}  // namespace plumbline::cuda
