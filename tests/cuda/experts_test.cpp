// The experts on shapes chosen from their tiles. `bench check` takes them through the probes.

#include "tests/cuda/emulated.h"

namespace plumbline::cuda {
namespace {

// tokens, hidden, expert_intermediate, experts, top_k
Case experts_case(const std::array<int64_t, 5>& sizes, const std::string& dtype,
                  const std::string& variant, const std::string& input = "random") {
  Case c{"test", "experts", {{"dtype", dtype}, {"variant", variant}, {"input", input}}};
  for (size_t i = 0; i < sizes.size(); ++i)
    c = c.with(workload_spec("experts").axes[i + 1].name, sizes[i]);
  return c;
}

TEST(Experts, TilesWrapTheirRingAndCrossEveryEdge) {
  Emulated emulated(Arch::sm80);
  emulated.expect_right(experts_case({100, 264, 72, 3, 2}, "fp16", "bias+strided"), "experts_mma");
  emulated.expect_right(experts_case({70, 160, 96, 9, 1}, "bf16", "mxfp4+interleaved", "crowded"),
                        "experts_mxfp4_mma");
}

TEST(Experts, RowsLongerThanAWarpReadsAtOnce) {
  Emulated emulated(Arch::sm80);
  emulated.expect_right(experts_case({1, 1056, 32, 3, 1}, "bf16", "mxfp4+bias+clamped", "large"),
                        "experts_mxfp4_rows_bf16");
  emulated.expect_right(experts_case({2, 136, 8, 5, 2}, "fp32", "gelu_tanh"), "experts_rows_fp32");
  emulated.expect_right(experts_case({2, 37, 35, 5, 2}, "fp16", "bias"), "experts_rows_scalar");
}

TEST(Experts, RoutesMoreExpertsThanAWarpHasLanes) {
  Emulated emulated(Arch::sm80);
  for (const std::string op : {"top_k", "route_weights"}) {
    emulated.expect_right(
        {"test", op, {{"tokens", 5}, {"experts", 70}, {"top_k", 35}, {"input", "ties"}}}, op);
  }
}

}  // namespace
}  // namespace plumbline::cuda
