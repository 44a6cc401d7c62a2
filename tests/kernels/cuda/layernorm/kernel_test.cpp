#include <gtest/gtest.h>

#include "harness/backends/cuda/emulated_runtime.h"
#include "kernels/cuda/plan.h"
#include "tests/harness/ops/layernorm/rows.h"

namespace plumbline::cuda {
namespace {

// Returns the kernel's name.
std::string run_layernorm(const Op& op) {
  EmulatedRuntime runtime(small_chip(Arch::sm80));
  Op on_device = op;
  std::vector<Buffer> memory;
  for_each_tensor(on_device, [&](std::string_view, TensorView& view, Role) {
    memory.push_back(runtime.allocate(view.span_bytes()));
    runtime.upload(memory.back().get(), view.data, view.span_bytes());
    view.data = memory.back().get();
  });
  const Plan plan = make_plan(runtime, on_device, ProductPath::fused);
  EXPECT_EQ(emulator::count_launches([&] { plan.run(nullptr); }).at(0).bank_conflicts, 0);
  const TensorView& out = operand(op, "out");
  runtime.download(out.data, operand(on_device, "out").data, out.span_bytes());
  return plan.name;
}

// Several rows to a warp, several warps to a row, and rows longer than the registers hold.
TEST(LayerNorm, IsRightWideAndScalar) {
  const std::vector<std::pair<std::vector<int64_t>, const char*>> shapes = {
      {{3, 1}, "layernorm_scalar_"},
      {{7, 3, 64}, "layernorm_"},
      {{3, 4096}, "layernorm_"},
      {{2, 2051}, "layernorm_scalar_"},
      {{1, 16400}, "layernorm_"}};
  int turn = 0;
  for (const DType dtype : kComputeDTypes) {
    for (const auto& kind : layernorm_test::kRowKinds) {
      for (const auto& [shape, stem] : shapes) {
        ++turn;
        const Problem problem =
            layernorm_test::make_rows(dtype, shape, kind, turn % 4 > 0, turn % 3 > 0, turn % 2 * 8);
        EXPECT_EQ(run_layernorm(problem.op), stem + std::string(name_of(dtype)));
        const Verdict verdict = layernorm_test::verdict_on(problem.op);
        EXPECT_TRUE(verdict.passed())
            << describe(operand(problem.op, "x")) << ", " << kind.name << ": " << describe(verdict);
      }
    }
  }
}

}  // namespace
}  // namespace plumbline::cuda
