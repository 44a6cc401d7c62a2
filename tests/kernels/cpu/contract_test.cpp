// What plan.h promises besides right numbers.

#include <gmock/gmock.h>

#include <cstring>
#include <stdexcept>

#include "harness/cases/problem.h"
#include "harness/trial/op_trial.h"
#include "tests/kernels/cpu/target_test.h"

namespace plumbline::cpu {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;
using Bytes = std::vector<std::byte>;

Bytes bytes_of(const TensorView& t) { return {t.bytes_at(0), t.bytes_at(0) + t.span_bytes()}; }

// The workspace starts `skew` bytes off alignment, and is full of NaN.
Bytes outputs_of(const Machine& machine, const Op& op, int skew = 0) {
  const Plan plan = plan_on(machine, op);
  Bytes workspace(plan.workspace_bytes + skew, std::byte{0xFF});
  for_each_tensor(op, [](std::string_view, const TensorView& t, Role role) {
    if (role == Role::output) std::memset(t.data, 0, t.span_bytes());
  });
  plan.run(workspace.data() + skew);
  Bytes all;
  for_each_tensor(op, [&](std::string_view, const TensorView& t, Role role) {
    if (role == Role::output) all.insert(all.end(), t.bytes_at(0), t.bytes_at(0) + t.span_bytes());
  });
  return all;
}

std::vector<Case> one_case_per_kernel(DType dtype) {
  return {sized_case("attention", dtype, {2, 6, 2, 40, 1, 1300}, "ragged+left_padded+sinks+lse"),
          sized_case("attention", dtype, {1, 3, 1, 41, 70, 200}, "window+additive_mask"),
          sized_case("attention", dtype, {1, 3, 1, 24, 20, 45}, "vanilla+bool_mask"),
          sized_case("cached_attention", dtype, {2, 6, 2, 32, 1, 500, 7}, "ragged")
              .with("cache", "int8"),
          sized_case("cached_attention", dtype, {1, 2, 1, 32, 20, 45, 7}).with("cache", "fp8"),
          sized_case("cache_append", dtype, {2, 2, 64, 9, 7}).with("cache", "fp8"),
          sized_case("rope", dtype, {130, 16, 2, 128}, "fused"),
          sized_case("rmsnorm", dtype, {65, 4096}, "fused"),
          sized_case("rmsnorm", dtype, {70, 1001}),
          sized_case("linear", dtype, {3, 700, 131}, "bias"),
          sized_case("linear", dtype, {30, 301, 131}, "bias"),
          sized_case("gated_activation", dtype, {40, 1001}),
          sized_case("attention_backward", dtype, {1, 3, 1, 24, 110, 200}, "window"),
          sized_case("rmsnorm_backward", dtype, {70, 1001}, "fused"),
          sized_case("linear_backward", dtype, {30, 201, 31}, "bias"),
          sized_case("gated_activation_backward", dtype, {4, 101}),
          sized_case("embedding", dtype, {40, 1001})};
}

// Each tensor moves to an odd address, and ends where its allocation does, for the sanitizers.
TEST_P(EachTarget, BitsDependOnNeitherThreadsNorAlignment) {
  for (const DType dtype : dtypes()) {
    for (const Case& c : one_case_per_kernel(dtype)) {
      const Problem problem = make_problem(c, 1);
      const Bytes expected = outputs_of(machine(1), problem.op);
      EXPECT_TRUE(outputs_of(machine(3), problem.op) == expected) << c.name();

      Op moved = problem.op;
      std::vector<Bytes> copies;
      for_each_tensor(moved, [&](std::string_view, TensorView& t, Role) {
        std::byte* odd = copies.emplace_back(t.span_bytes() + 1).data() + 1;
        t.data = std::memcpy(odd, t.data, t.span_bytes());
      });
      EXPECT_TRUE(outputs_of(machine(2), moved, 3) == expected) << c.name();
    }
  }
}

TEST_P(EachTarget, SequenceHasTheSameBitsAloneAndInABatch) {
  for (const int64_t tokens : {1, 70}) {
    const Problem problem =
        make_problem(sized_case("attention", DType::bf16, {3, 4, 1, 32, tokens, 1200},
                                "ragged+left_padded+window"),
                     2);
    auto params = std::get<AttentionParams>(problem.op);
    outputs_of(machine(), params);
    for (TensorView* t :
         {&params.q, &params.k, &params.v, &params.out, &params.kv_lens, &params.kv_starts}) {
      *t = t->slice(0, 1, 1);
    }
    const Bytes among_others = bytes_of(params.out);
    EXPECT_TRUE(outputs_of(machine(), params) == among_others) << tokens << " tokens";
  }
}

TEST_P(EachTarget, LengthsMayChangeBetweenRuns) {
  for (const int64_t tokens : {1, 9}) {
    const Problem problem = make_problem(
        sized_case("attention", DType::bf16, {1, 4, 1, 32, tokens, 1100}, "in_cache+lse"), 3);
    const auto& params = std::get<AttentionParams>(problem.op);
    const Plan plan = plan_on(machine(), params);
    Bytes workspace(plan.workspace_bytes);
    for (const int32_t length : {1100, 0, 5, 520, 521}) {
      *params.kv_lens.as<int32_t>() = length;
      plan.run(workspace.data());
      const Bytes reused = bytes_of(params.out);
      outputs_of(machine(), params);
      EXPECT_TRUE(bytes_of(params.out) == reused) << length;
      const Finding finding = check_problem(*backend(), problem);
      EXPECT_TRUE(finding.passed) << length << ": " << finding.reason;
    }
  }
}

TEST(CpuPlan, AppendsToTheCache) {
  Problem problem =
      make_problem(sized_case("rope", DType::f16, {300, 4, 2, 40}, "fused+strided"), 4);
  const auto rope = std::get<RopeParams>(problem.op);
  problem.op = CacheAppendParams{rope.k, rope.v, rope.k_out, rope.v_out, rope.cache_offsets};
  const Finding finding = check_problem(*make_cpu_backend(), problem);
  EXPECT_TRUE(finding.passed) << finding.reason;
}

TEST(CpuPlan, RefusesIndicesOutsideTheirTensor) {
  const auto expect_refused = [](const Case& c, const std::string& name, int32_t value) {
    const Problem problem = make_problem(c, 5);
    *operand(problem.op, name).as<int32_t>() = value;
    EXPECT_THAT(
        [&] {
          outputs_of({&host_target({}), 2, false}, problem.op);
        },
        ThrowsMessage<std::out_of_range>(HasSubstr(name + "[0] is " + std::to_string(value))));
  };
  expect_refused(sized_case("attention", DType::f32, {1, 2, 1, 32, 1, 9}, "ragged"), "kv_lens", 10);
  expect_refused(sized_case("attention", DType::f32, {1, 2, 1, 32, 9, 9}, "left_padded"),
                 "kv_starts", -1);
  expect_refused(sized_case("rope", DType::f32, {4, 2, 1, 32}, "fused"), "cache_offsets", 1 << 30);
  expect_refused(sized_case("embedding", DType::f32, {4, 8}), "ids", -1);
}

TEST(CpuPlan, RefusesWhatItCannotRun) {
  double data[4] = {};
  const TensorView wide = TensorView::dense(data, DType::f64, {1, 4});
  const TensorView row = TensorView::dense(data, DType::f32, {1, 4});
  EXPECT_THAT(
      [&] {
        plan(AddParams{wide, wide, wide});
      },
      ThrowsMessage<std::invalid_argument>(HasSubstr("fp64")));
  EXPECT_THROW(plan(AddParams{row, wide, row}), std::invalid_argument);
  EXPECT_THAT(
      [&] {
        plan(AddParams{row, row, row}, "mmx");
      },
      ThrowsMessage<std::invalid_argument>(HasSubstr("portable")));
  EXPECT_EQ(plan(AddParams{row, row, row}, "portable").name, "add_portable_fp32");
}

TEST(CpuPlan, AttentionWorkspaceGrowsAtMostLinearly) {
  const auto workspace = [](int64_t tokens, int64_t keys, const std::string& variant) {
    const Case c = sized_case("attention", DType::bf16, {1, 32, 8, 128, tokens, keys}, variant);
    return plan_on({&host_target({}), 2, false}, layout_of(c)).workspace_bytes;
  };
  EXPECT_EQ(workspace(32768, 32768, "plain"), workspace(2048, 2048, "plain"));
  EXPECT_LE(workspace(1, 32768, "plain"), 16 * workspace(1, 2048, "plain"));
  EXPECT_LE(workspace(32768, 32768, "vanilla"), 16 * workspace(2048, 2048, "vanilla"));
}

}  // namespace
}  // namespace plumbline::cpu
