#include <gmock/gmock.h>

#include <bit>

#include "harness/judge/oracle.h"

namespace plumbline {
namespace {

TEST(Hadamard, AsAMatrixProductMeetsItsBudgetOnValuesOfOneSign) {
  const Case c = resolve({"",
                          "hadamard",
                          {{"dtype", "fp32"},
                           {"tokens", 40},
                           {"heads", 1},
                           {"head_dim", 256},
                           {"input", "one_sign"}}});
  Oracle oracle(c, 1);
  const auto& op = std::get<HadamardParams>(oracle.op());
  for (uint64_t i = 0; i < 40 * 256; ++i) {
    const float* x = op.x.as<float>() + i / 256 * 256;
    for (uint64_t j = 0; j < 256; ++j)
      op.out.as<float>()[i] += x[j] / (std::popcount(i & j) % 2 == 0 ? 16.0F : -16.0F);
  }
  const Finding finding = oracle.judge_outputs(op, {});
  EXPECT_TRUE(finding.passed) << finding.reason;
}

}  // namespace
}  // namespace plumbline
