#include <gmock/gmock.h>

#include "harness/ops/rope/rope_frequencies.h"

namespace plumbline {
namespace {

TEST(RopeFrequencies, Llama3SlowsOnlyTheLongWavelengths) {
  const auto plain = RopeSettings{.theta = 500000}.inv_freq(128);
  const auto scaled = RopeSettings{500000, RopeScaling::llama3, 8, 8192}.inv_freq(128);
  EXPECT_EQ(scaled[28], plain[28]);
  EXPECT_THAT(scaled[31] / plain[31], testing::FloatNear(0.4935F, 1e-3F));
  EXPECT_EQ(scaled[35], plain[35] / 8);
}

}  // namespace
}  // namespace plumbline
