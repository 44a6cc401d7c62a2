// Every kernel on every target, judged by the fp64 reference and its error budget.

#include <cmath>

#include "harness/cases/problem.h"
#include "harness/cases/workload_spec.h"
#include "harness/trial/trial.h"
#include "kernels/cpu/linear/kernels.h"
#include "tests/kernels/cpu/target_test.h"

namespace plumbline::cpu {

INSTANTIATE_TEST_SUITE_P(Cpu, EachTarget, testing::Range<size_t>(0, tested_targets().size()),
                         [](const auto& test) {
                           return std::string(tested_targets()[test.param].name);
                         });

void expect_right(Backend& backend, const std::vector<DType>& dtypes, const std::string& workload,
                  const Shapes& shapes, const std::vector<std::string>& variants) {
  std::vector<std::string> inputs = workload_spec(workload).axes.back().choices;
  std::erase(inputs, "overflow");  // it needs a variant of its own, and `bench check` runs it
  uint64_t turn = 0;
  for (const auto& shape : shapes) {
    for (const std::string& variant : variants) {
      for (const DType dtype : dtypes) {
        // Steps by a prime, so that no dtype or variant always meets the same input.
        const Case c =
            sized_case(workload, dtype, shape, variant, inputs[++turn * 7919 / 13 % inputs.size()]);
        const Finding finding = make_workload(c, turn)->trial(backend)->check();
        EXPECT_TRUE(finding.passed) << c.name() << ", seed " << turn << ": " << finding.reason;
      }
    }
  }
}

namespace {

// The last shape of each list below is large enough for non-temporal stores.
TEST_P(EachTarget, Rope) {
  expect_right(*backend(), dtypes(), "rope",
               {{1, 1, 1, 2}, {5, 3, 1, 24}, {9, 6, 2, 80}, {3, 2, 2, 512}},
               {"plain", "interleaved+yarn+strided", "fused+llama3+strided", "fused+interleaved"});
  expect_right(*backend(), dtypes(), "rope", {{130, 16, 2, 128}}, {"fused"});
}

TEST_P(EachTarget, RmsNorm) {
  expect_right(
      *backend(), dtypes(), "rmsnorm", {{1, 1}, {3, 7}, {5, 96}, {9, 1001}},
      {"plain", "fused+strided", "offset+strided", "per_head+strided", "fused+wide_residual"});
  expect_right(*backend(), dtypes(), "rmsnorm", {{65, 4096}}, {"fused"});
}

TEST_P(EachTarget, Elementwise) {
  expect_right(*backend(), dtypes(), "gated_activation", {{1, 1}, {3, 31}, {7, 1000}},
               {"plain", "gelu_tanh+strided", "gelu_erf", "relu"});
  expect_right(*backend(), dtypes(), "embedding", {{1, 1}, {40, 700}}, {"plain", "strided"});
  expect_right(*backend(), dtypes(), "add", {{1, 1}, {3, 77}, {65, 4096}},
               {"plain", "wide_residual"});
  // Several runs in a row, and an output large enough to be streamed.
  expect_right(*backend(), dtypes(), "hadamard", {{3, 2, 192}, {260, 4, 256}}, {"plain"});
  expect_right(*backend(), dtypes(), "scale", {{1, 1}, {5, 333}},
               {"plain", "scalar", "weight+softcap+strided"});
}

// tokens, hidden, features
TEST_P(EachTarget, Linear) {
  expect_right(*backend(), dtypes(), "linear",
               {{1, 1, 1},
                {1, 1000, 67},
                {2, 33, 16},
                {7, 96, 301},
                {13, 7, 5},
                {50, 451, 203},
                {601, 20, 9}},
               {"plain", "bias+strided"});
}

// tokens, experts, top_k
TEST_P(EachTarget, Routing) {
  const Shapes shapes = {{1, 1, 1}, {7, 37, 5}, {3, 130, 17}};
  expect_right(*backend(), dtypes(), "top_k", shapes, {"strided"});
  expect_right(*backend(), dtypes(), "route_weights", shapes, {"plain", "over_all+scaled+strided"});
}

// tokens, hidden, expert_intermediate, experts, top_k
TEST_P(EachTarget, Experts) {
  expect_right(*backend(), dtypes(), "experts",
               {{1, 1, 1, 1, 1}, {5, 101, 35, 3, 2}, {53, 201, 9, 2, 1}, {590, 7, 5, 3, 2}},
               {"bias+strided+gelu_tanh"});
  expect_right(*backend(), dtypes(), "experts", {{7, 160, 32, 2, 2}, {15, 224, 32, 1, 1}},
               {"mxfp4+bias+interleaved+clamped+strided"});
}

TEST(CpuExperts, RefuseAnExpertThatDoesNotExist) {
  for (const Case& c : {sized_case("experts", DType::f32, {3, 8, 8, 4, 2}),
                        sized_case("route_weights", DType::f32, {3, 4, 2})}) {
    const Problem problem = make_problem(c, 1);
    operand(problem.op, "choices").as<int32_t>()[5] = 4;
    const Plan planned = plan(problem.op);
    std::vector<std::byte> workspace(planned.workspace_bytes);
    EXPECT_THROW(planned.run(workspace.data()), std::out_of_range);
  }
}

TEST(CpuExperts, AreDistinctWhateverTheLogits) {
  std::array<float, 5> logits = {NAN, -INFINITY, NAN, 1, NAN};
  std::array<int32_t, 4> choices{};
  const Plan planned = plan(TopKParams{TensorView::dense(logits.data(), DType::f32, {1, 5}),
                                       TensorView::dense(choices.data(), DType::i32, {1, 4})});
  std::vector<std::byte> workspace(planned.workspace_bytes);
  planned.run(workspace.data());
  EXPECT_EQ(choices, (std::array{3, 0, 1, 2}));
}

TEST_P(EachTarget, Backward) {
  expect_right(*backend(), dtypes(), "attention_backward",
               {{2, 6, 2, 24, 19, 19}, {3, 2, 1, 15, 60, 130}},
               {"ragged+left_padded+strided", "window+softcap", "noncausal+in_cache"});
  expect_right(*backend(), dtypes(), "rope_backward", {{9, 6, 2, 80}}, {"yarn", "interleaved"});
  expect_right(*backend(), dtypes(), "rmsnorm_backward", {{3, 7}, {9, 1001}},
               {"fused+strided", "per_head+offset"});
  expect_right(*backend(), dtypes(), "linear_backward", {{1, 1, 1}, {29, 201, 291}, {291, 9, 5}},
               {"bias+strided"});
  expect_right(*backend(), dtypes(), "gated_activation_backward", {{3, 31}, {2, 1000}},
               {"plain", "gelu_tanh+strided", "gelu_erf", "relu"});
}

// The reference judges a sample of these, and the norm's stores are non-temporal.
TEST(CpuBackward, LargeCases) {
  expect_right(*make_cpu_backend(), {DType::bf16}, "attention_backward", {{2, 8, 4, 64, 250, 300}},
               {"window"});
  expect_right(*make_cpu_backend(), {DType::f32}, "rmsnorm_backward", {{150, 4096}}, {"fused"});
}

TEST(CpuBackward, AttentionWorkspaceIsLinearInTheTokens) {
  const auto bytes = [](int64_t tokens) {
    const Case c = sized_case("attention_backward", DType::bf16, {1, 32, 8, 128, tokens, tokens});
    return plan_on({&host_target({}), 2, false}, layout_of(c)).workspace_bytes;
  };
  EXPECT_LE(bytes(20480), 10 * bytes(2048));
}

// Whichever implementation oneDNN has on this host, where `plan` would insist on a fast one.
TEST(CpuLinear, ThroughOneDnn) {
  const auto backend = cpu_backend_with(
      [](const Op& op) { return plan_onednn(std::get<LinearParams>(op), "").value(); });
  expect_right(*backend, {DType::f32}, "linear", {{13, 7, 5}, {50, 451, 203}}, {"plain", "bias"});
}

TEST(CpuLinear, AsPlannedByDefault) {
  expect_right(*make_cpu_backend(), {kComputeDTypes.begin(), kComputeDTypes.end()}, "linear",
               {{64, 256, 192}, {50, 451, 203}}, {"plain", "bias", "strided"});
}

}  // namespace
}  // namespace plumbline::cpu
