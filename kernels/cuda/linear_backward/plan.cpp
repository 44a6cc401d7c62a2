#include "kernels/cuda/planning.h"

namespace plumbline::cuda {

// Seen column-major, dx^T = weight^T dout^T and dweight^T = x^T dout.
template <>
Plan plan_op(Runtime& runtime, const LinearBackwardParams& params, ProductPath) {
  const auto matrix = [](const TensorView& view) { return gemm_matrix(view.split(0, 1)); };
  const auto to_input = runtime.plan_gemm(
      {.a = matrix(params.weight), .b = matrix(params.dout), .d = matrix(params.dx)});
  const auto to_weight = runtime.plan_gemm({.a = matrix(params.x),
                                            .b = matrix(params.dout),
                                            .d = matrix(params.dweight),
                                            .transpose_b = true});
  return {
      .name = kernel_name("cublaslt_linear_backward", params.x.dtype),
      .rounding = gemm_rounding(params.x.dtype),
      .workspace_bytes = std::max(to_input->workspace_bytes(), to_weight->workspace_bytes()),
      .run = [=, &runtime](std::byte* workspace) {
        to_input->run({params.weight.data, params.dout.data, params.dx.data, nullptr, workspace});
        to_weight->run({params.x.data, params.dout.data, params.dweight.data, nullptr, workspace});
        if (params.dbias) sum_columns(runtime, params.dout, params.dbias);
      }};
}

}  // namespace plumbline::cuda
