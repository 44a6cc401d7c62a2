#include <gmock/gmock.h>

#include "harness/cases/problem.h"
#include "harness/judge/oracle.h"
#include "reference/reference.h"

namespace plumbline {
namespace {

TEST(Sampling, KeepsTheBoundariesOfALargeCase) {
  const Case c = resolve({"", "attention", {{"q_len", 2048}}});
  const reference::Indices tokens = sample_tokens(layout_of(c), 1);
  EXPECT_THAT(tokens, testing::IsSupersetOf({0, 1, 63, 64, 1023, 1024, 2047}));
  EXPECT_LT(tokens.size(), 100U);
}

}  // namespace
}  // namespace plumbline
