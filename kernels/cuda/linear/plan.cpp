#include "kernels/cuda/linear/quantised_args.h"
#include "kernels/cuda/planning.h"

namespace plumbline::cuda {
namespace {

Plan plan_quantised_product(Runtime& runtime, const LinearParams& p) {
  const Weight weight = p.matrix();
  const QuantisedArgs args = {.matrix = quantised_matrix(weight),
                              .x = rows_of(p.x),
                              .out = rows_of(p.out),
                              .bias = p.bias.data,
                              .tokens = as_int(p.x.rows())};
  const int64_t blocks =
      ceil_div(weight.rows, QuantisedArgs::kWarps) * ceil_div(p.x.rows(), QuantisedArgs::kTokens);
  return one_launch(runtime, kernel_name("gemv_" + std::string(weight.format->name), p.x.dtype),
                    quantised_product_kernel(p.x.dtype, args.matrix.decoder),
                    {blocks, QuantisedArgs::kThreads}, args);
}

}  // namespace

// Seen column-major, out = x weight^T is out^T = weight x^T: cuBLASLt's fastest layout, "TN".
template <>
Plan plan_op(Runtime& runtime, const LinearParams& params, ProductPath) {
  if (!params.matrix().is_dense()) return plan_quantised_product(runtime, params);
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
