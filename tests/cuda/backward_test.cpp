#include "tests/cuda/emulated.h"

namespace plumbline::cuda {
namespace {

Case attention_backward_case(const AttentionShape& shape, const std::string& variant,
                             const std::string& dtype, const std::string& input) {
  Case c = attention_case(shape, variant, dtype, input);
  c.workload = "attention_backward";
  return c;
}

TEST(AttentionBackward, OnTensorCores) {
  Emulated emulated(Arch::sm80);
  const auto expect = [&](const AttentionShape& shape, const char* variant, const char* dtype,
                          const char* input) {
    emulated.expect_right(attention_backward_case(shape, variant, dtype, input),
                          "flash_backward_mma");
  };
  expect({1, 2, 1, 64, 130, 130}, "plain", "bf16", "needle");
  expect({1, 6, 2, 128, 17, 70}, "strided", "fp16", "random");
  expect({2, 2, 1, 64, 40, 100}, "ragged+left_padded+in_cache", "fp16", "nan_unused");
  expect({2, 1, 1, 64, 70, 70}, "left_padded", "bf16", "extreme_low");
  expect({1, 1, 1, 128, 100, 140}, "window+softcap", "bf16", "sharp");
  expect({1, 2, 2, 64, 70, 19}, "noncausal", "bf16", "flat");
}

TEST(AttentionBackward, InAnyDTypeAndHeadSize) {
  Emulated emulated(Arch::sm80);
  for (const auto& [dtype, variant, input] : {std::tuple("fp32", "window+softcap", "needle"),
                                              {"fp16", "ragged+left_padded+in_cache", "nan_unused"},
                                              {"bf16", "noncausal+strided", "random"}}) {
    emulated.expect_right(attention_backward_case({2, 2, 1, 9, 11, 70}, variant, dtype, input),
                          "plain_backward");
  }
  emulated.expect_right(attention_backward_case({1, 1, 1, 72, 66, 66}, "plain", "fp32", "random"),
                        "plain_backward");
}

TEST(RowBackward, IsRightWideAndScalar) {
  Emulated emulated(Arch::sm80);
  for (const char* dtype : {"fp32", "fp16", "bf16"}) {
    const auto expect = [&](const char* workload, const char* variant, int64_t tokens,
                            const char* axis, int64_t size, const char* kernel) {
      Case c{"test", workload, {{"dtype", dtype}, {"variant", variant}, {"tokens", tokens}}};
      if (c.workload == "linear_backward") c = c.with("hidden", 43);
      emulated.expect_right(c.with(axis, size), kernel);
    };
    expect("rmsnorm_backward", "fused+offset", 17, "hidden", 8264, "rmsnorm_backward");
    expect("rmsnorm_backward", "strided", 5, "hidden", 77, "rmsnorm_backward_scalar");
    expect("rmsnorm_backward", "per_head", 70, "hidden", 16, "rmsnorm_backward");
    expect("rope_backward", "yarn", 3, "head_dim", 64, "rope_backward");
    expect("rope_backward", "interleaved+strided", 3, "head_dim", 6, "rope_backward_scalar");
    expect("linear_backward", "bias+strided", 21, "features", 37, "cublaslt_linear_backward");
    for (const char* variant : {"plain", "gelu_tanh", "gelu_erf", "relu+strided"})
      expect("gated_activation_backward", variant, 2, "hidden", 1096, "gated_backward");
    expect("gated_activation_backward", "plain", 2, "hidden", 131, "gated_backward_scalar");
  }
}

}  // namespace
}  // namespace plumbline::cuda
