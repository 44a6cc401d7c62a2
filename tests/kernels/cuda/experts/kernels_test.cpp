// The experts on shapes chosen from their tiles. `bench check` takes them through the probes.

#include "tests/kernels/cuda/emulated.h"
#include "tests/sized_case.h"

namespace plumbline::cuda {
namespace {

// The sizes are tokens, hidden, expert_intermediate, experts and top_k.

TEST(Experts, TilesWrapTheirRingAndCrossEveryEdge) {
  Emulated emulated(Arch::sm80);
  emulated.expect_right(sized_case("experts", DType::f16, {100, 264, 72, 3, 2}, "bias+strided"),
                        "experts_mma");
  emulated.expect_right(
      sized_case("experts", DType::bf16, {70, 160, 96, 9, 1}, "mxfp4+interleaved", "crowded"),
      "experts_mxfp4_mma");
}

TEST(Experts, RowsLongerThanAWarpReadsAtOnce) {
  Emulated emulated(Arch::sm80);
  emulated.expect_right(
      sized_case("experts", DType::bf16, {1, 1056, 32, 3, 1}, "mxfp4+bias+clamped", "large"),
      "experts_mxfp4_rows_bf16");
  emulated.expect_right(sized_case("experts", DType::f32, {2, 136, 8, 5, 2}, "gelu_tanh"),
                        "experts_rows_fp32");
  emulated.expect_right(sized_case("experts", DType::f16, {2, 37, 35, 5, 2}, "bias"),
                        "experts_rows_scalar");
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
