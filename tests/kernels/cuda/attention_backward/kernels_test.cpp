#include "tests/kernels/cuda/emulated.h"

namespace plumbline::cuda {
namespace {

Case attention_backward_case(const AttentionShape& shape, const std::string& variant,
                             const std::string& dtype, const std::string& input) {
  Case c = attention_case(shape, variant, dtype, input);
  c.workload = "attention_backward";
  return c;
}

void expect_right_on_tensor_cores(Arch arch, const char* kernel) {
  Emulated emulated(arch);
  const auto expect = [&](const AttentionShape& shape, const char* variant, const char* dtype,
                          const char* input) {
    emulated.expect_right(attention_backward_case(shape, variant, dtype, input), kernel);
  };
  expect({1, 2, 1, 64, 130, 130}, "plain", "bf16", "needle");
  expect({1, 6, 2, 128, 17, 70}, "strided", "fp16", "random");
  expect({2, 2, 1, 64, 40, 100}, "ragged+left_padded+in_cache", "fp16", "nan_unused");
  expect({2, 1, 1, 64, 70, 70}, "left_padded", "bf16", "extreme_low");
  expect({1, 1, 1, 128, 100, 140}, "window+softcap", "bf16", "sharp");
  expect({1, 2, 2, 64, 70, 19}, "noncausal", "bf16", "flat");
  for (const int64_t head_dim : {8, 80, 136, 256})
    expect({1, 2, 1, head_dim, 70, 90}, "strided", "bf16", "random");
}

TEST(AttentionBackward, OnAmpere) {
  expect_right_on_tensor_cores(Arch::sm80, "flash_backward_mma");
}

TEST(AttentionBackward, OnHopper) {
  expect_right_on_tensor_cores(Arch::sm90a, "flash_backward_wgmma");
  Emulated(Arch::sm90a)
      .expect_right(attention_backward_case({1, 2, 1, 392, 70, 70}, "plain", "bf16", "random"),
                    "flash_backward_mma");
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

}  // namespace
}  // namespace plumbline::cuda
