// Paged and quantised caches on every target. `bench check` has the long cases, on the fastest.

#include <gmock/gmock.h>

#include <cstring>

#include "harness/judge/staged_op.h"
#include "harness/ops/attention/parts.h"
#include "harness/trial/check/edge_cases.h"
#include "harness/trial/op_trial.h"
#include "reference/matrix.h"
#include "reference/storage.h"
#include "tests/kernels/cpu/target_test.h"

namespace plumbline::cpu {
namespace {

reference::Matrix attention_output(const Machine& machine, const AttentionParams& op) {
  const Plan plan = plan_on(machine, op);
  std::vector<std::byte> workspace(plan.workspace_bytes, std::byte{0xFF});
  plan.run(workspace.data());
  return reference::load_all(op.out);
}

TEST_P(EachTarget, PagedOrQuantisedCaches) {
  size_t turn = 0;
  for (const char* group : {"cached_attention", "cache_append", "hadamard"}) {
    for (const Case& edge : edge_cases(group)) {
      if (edge.has("kv_len") && (edge.number("kv_len") > 600 || edge.text("input") == "needle"))
        continue;
      const Case c =
          resolve(edge.with("dtype", std::string(name_of(dtypes()[++turn % dtypes().size()]))));
      const Finding finding = check_problem(*backend(), make_problem(c, turn));
      EXPECT_TRUE(finding.passed) << c.name() << ", seed " << turn << ": " << finding.reason;
    }
  }
}

TEST_P(EachTarget, ReadsEveryCodeExactly) {
  for (const char* cache : {"int8", "fp8"}) {
    // With one key, each output is its value: through decode, and then through flash.
    for (const int64_t tokens : {1, 13}) {
      const Problem problem =
          make_problem(sized_case("cached_attention", DType::f32, {1, 1, 1, 256, tokens, 1, 0},
                                  "noncausal+row_scales")
                           .with("cache", cache),
                       1);
      const auto& op = std::get<AttentionParams>(problem.op);
      for (int code = 0; code < 256; ++code)
        op.v.as<uint8_t>()[code] = op.v.dtype == DType::f8 && code % 128 == 127 ? 0 : code;
      reference::store(op.v_scales, 0, 1);
      EXPECT_TRUE(attention_output(machine(), op).row(0).isApprox(reference::load_all(op.v), 1e-7))
          << cache;
    }
  }
}

TEST(CpuPages, GiveTheBitsOfAContiguousCache) {
  const Machine machine = {&host_target({}), 2, false};
  for (const int64_t tokens : {1, 30}) {
    const Problem problem =
        make_problem(sized_case("cached_attention", DType::f32, {2, 4, 2, 32, tokens, 700, 7},
                                "ragged+window+ring"),
                     1);
    const auto& paged = std::get<AttentionParams>(problem.op);
    HostTensors storage;
    const reference::Matrix contiguous =
        attention_output(machine, with_plain_cache(paged, storage));
    EXPECT_TRUE((attention_output(machine, paged) == contiguous).all());
  }
}

TEST(CpuPages, MustExistOnlyWhereTheyAreSeen) {
  const Machine machine = {&host_target({}), 2, false};
  for (const int64_t tokens : {1, 20}) {
    const Problem problem = make_problem(
        sized_case("cached_attention", DType::bf16, {1, 2, 1, 32, tokens, 96, 16}, "window"), 1);
    const auto& op = std::get<AttentionParams>(problem.op);
    const reference::Matrix expected = attention_output(machine, op);
    op.page_table.as<int32_t>()[2] = INT32_MIN;
    EXPECT_TRUE((attention_output(machine, op) == expected).all());
    op.page_table.as<int32_t>()[5] = 7;
    EXPECT_THAT([&] { attention_output(machine, op); },
                testing::ThrowsMessage<std::out_of_range>(
                    testing::HasSubstr("page_table[0, 5] is 7, not in 0 to 6")));
  }
}

TEST(CpuCodes, PassOnAScaleOrAQueryThatIsNotFinite) {
  const Machine machine = {&host_target({}), 2, false};
  for (const char* name : {"q", "k_scales", "v_scales"}) {
    const Problem problem = make_problem(
        sized_case("cached_attention", DType::bf16, {1, 1, 1, 32, 1, 40, 0}).with("cache", "int8"),
        1);
    reference::store(operand(problem.op, name), 3, NAN);
    EXPECT_TRUE(attention_output(machine, std::get<AttentionParams>(problem.op)).isNaN().all())
        << name;
  }
}

}  // namespace
}  // namespace plumbline::cpu
