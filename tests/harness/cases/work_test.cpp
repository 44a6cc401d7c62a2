#include "harness/cases/work.h"

#include <gmock/gmock.h>

#include "harness/cases/problem.h"

namespace plumbline {
namespace {

TEST(Work, CountsVisiblePairsAndEachByteOnce) {
  const Case decode = resolve({"", "attention", {{"kv_len", 8192}}});
  EXPECT_EQ(work_of(layout_of(decode)).flops, 134217728);
  EXPECT_EQ(work_of(layout_of(decode)).bytes(), 33570816);
  EXPECT_EQ(work_of(layout_of(decode.with("q_len", 4).with("kv_len", 4))).flops, 4 * 10 * 32 * 128);
}

}  // namespace
}  // namespace plumbline
