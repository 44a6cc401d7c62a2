#include "kernels/cuda/planning.h"

namespace plumbline::cuda {

// Seen column-major, out = x weight^T is out^T = weight x^T: cuBLASLt's fastest layout, "TN".
template <>
Plan plan_op(Runtime& runtime, const LinearParams& params, ProductPath) {
  const DType dtype = params.x.dtype;
  const auto product = runtime.plan_gemm({.a = gemm_matrix(params.weight.split(0, 1)),
                                          .b = gemm_matrix(params.x.split(0, 1)),
                                          .d = gemm_matrix(params.out.split(0, 1)),
                                          .transpose_a = true,
                                          .bias = static_cast<bool>(params.bias)});
  Plan plan = {.name = kernel_name("cublaslt_linear", dtype),
               .rounding = gemm_rounding(dtype),
               .workspace_bytes = product->workspace_bytes()};

  Buffer bias;
  if (params.bias) {
    // cuBLASLt cannot be told of a misaligned bias, nor does it say when it rounds.
    plan.private_bytes = params.bias.span_bytes();
    plan.rounding = plan.rounding | Rounding::before_bias;
    bias = runtime.allocate(plan.private_bytes);
    const TensorView given = params.bias.split(0, 1).split(0, 1).split(0, 1);
    copy_rows(runtime, given, TensorView::dense(bias.get(), dtype, {1, 1, 1, given.width()}));
  }
  plan.run = [=](std::byte* workspace) {
    product->run({params.weight.data, params.x.data, params.out.data, bias.get(), workspace});
  };
  return plan;
}

}  // namespace plumbline::cuda
