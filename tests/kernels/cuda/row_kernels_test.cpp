#include "tests/kernels/cuda/emulated.h"

namespace plumbline::cuda {
namespace {

TEST(RowKernels, AreRightWideAndScalar) {
  struct Rows {
    const char* workload;
    const char* variant;
    int64_t hidden;
    const char* kernel;
  };
  Emulated emulated(Arch::sm80);
  for (const char* dtype : {"fp32", "fp16", "bf16"}) {
    for (const Rows& rows :
         std::vector<Rows>{{"rmsnorm", "plain", 4096, "rmsnorm_"},
                           {"rmsnorm", "fused+offset", 16400, "add_rmsnorm"},
                           {"rmsnorm", "fused+strided", 77, "add_rmsnorm_scalar"},
                           {"rmsnorm", "per_head", 128, "rmsnorm"},
                           {"gated_activation", "plain", 1096, "gated"},
                           {"gated_activation", "gelu_tanh", 131, "gated"},
                           {"gated_activation", "gelu_erf", 256, "gated"},
                           {"gated_activation", "relu+strided", 64, "gated"},
                           {"add", "strided", 1096, "add"},
                           {"scale", "weight+softcap", 1096, "scale"},
                           {"scale", "scalar", 77, "scale"},
                           {"embedding", "plain", 2200, "embedding"},
                           {"embedding", "strided", 13, "embedding_scalar"}}) {
      emulated.expect_right(
          {"test",
           rows.workload,
           {{"dtype", dtype}, {"variant", rows.variant}, {"tokens", 5}, {"hidden", rows.hidden}}},
          rows.kernel);
    }
    for (const auto& [variant, head_dim] : {std::pair("plain", 128),
                                            {"fused+yarn", 128},
                                            {"interleaved+fused+strided", 64},
                                            {"llama3", 24},
                                            {"interleaved", 24},
                                            {"fused", 512}}) {
      emulated.expect_right({"test",
                             "rope",
                             {{"dtype", dtype},
                              {"variant", variant},
                              {"tokens", 5},
                              {"heads", 14},
                              {"kv_heads", 2},
                              {"head_dim", head_dim}}},
                            "rope");
    }
    for (const char* variant : {"plain", "bias+strided"}) {
      emulated.expect_right({"test",
                             "linear",
                             {{"dtype", dtype},
                              {"variant", variant},
                              {"tokens", 5},
                              {"hidden", 203},
                              {"features", 37}}},
                            "cublaslt_linear");
    }
  }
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
