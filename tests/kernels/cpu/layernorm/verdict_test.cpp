#include "tests/harness/ops/layernorm/rows.h"
#include "tests/kernels/cpu/target_test.h"

namespace plumbline::cpu {
namespace {

using layernorm_test::make_rows;

void run_layernorm(const Machine& machine, const Op& op) {
  const Plan plan = plan_on(machine, op);
  std::vector<std::byte> workspace(plan.workspace_bytes, std::byte{0xFF});
  plan.run(workspace.data());
}

TEST_P(EachTarget, LayerNorm) {
  const auto expect = [&](const Problem& problem, std::string_view kind) {
    run_layernorm(machine(), problem.op);
    const Verdict verdict = layernorm_test::verdict_on(problem.op);
    EXPECT_TRUE(verdict.passed()) << describe(operand(problem.op, "x")) << ", " << kind << ": "
                                  << describe(verdict);
  };
  int turn = 0;
  for (const DType dtype : dtypes()) {
    for (const auto& kind : layernorm_test::kRowKinds) {
      for (const auto& shape : Shapes{{1, 1}, {3, 7}, {2, 3, 96}, {5, 1001}, {2, 48}}) {
        ++turn;
        expect(make_rows(dtype, shape, kind, turn % 4 > 0, turn % 3 > 0, turn % 2 * 3), kind.name);
      }
    }
  }
}

// Large enough for several threads, and aligned for non-temporal stores.
TEST_P(EachTarget, LayerNormHasTheSameBitsHoweverItsRowsAreShared) {
  Problem problem = make_rows(DType::bf16, {65, 4096}, layernorm_test::kSlightOffsetRows);
  TensorView& out = operand(problem.op, "out");
  run_layernorm(machine(1), problem.op);
  const reference::Matrix alone = reference::load_all(out);
  EXPECT_TRUE(layernorm_test::verdict_on(problem.op).passed());

  std::vector<std::byte> memory(out.span_bytes() + kCacheLine);
  for (const uintptr_t skew : {0, 1}) {
    out.data = memory.data() + (skew - reinterpret_cast<uintptr_t>(memory.data())) % kCacheLine;
    run_layernorm(machine(3), problem.op);
    EXPECT_TRUE((reference::load_all(out) == alone).all()) << skew;
  }
}

TEST_P(EachTarget, LayerNormTakesAnOffsetWhoseSquareOverflows) {
  const Problem problem =
      make_rows(DType::bf16, {2, 70},
                {"huge", [](float z, int64_t, int64_t, float) { return 1e19F + 1e17F * z; }});
  run_layernorm(machine(), problem.op);
  EXPECT_TRUE(layernorm_test::verdict_on(problem.op).passed());
}

}  // namespace
}  // namespace plumbline::cpu
