#include <gmock/gmock.h>

#include "harness/ops/attention/parts.h"

namespace plumbline {
namespace {

TEST(CacheError, IsWhatTheFormatCostsAndTheRotationSaves) {
  const auto error = [](const char* dtype, const char* cache, const char* variant,
                        const char* input) {
    const Case c = resolve({"",
                            "cached_attention",
                            {{"dtype", dtype},
                             {"heads", 16},
                             {"kv_heads", 2},
                             {"kv_len", 200},
                             {"page_size", 16},
                             {"cache", cache},
                             {"variant", variant},
                             {"input", input}}});
    return cache_error(c, std::get<AttentionParams>(make_problem(c, 1).op), 1);
  };
  EXPECT_EQ(error("fp32", "native", "rotated", "random"), 0);
  // A step of about 2.3 / 127 deviations, in both K and V: sqrt(2 / 12) of it.
  EXPECT_NEAR(error("bf16", "int8", "plain", "random"), 0.0074, 0.002);
  EXPECT_LT(error("bf16", "int8", "rotated+row_scales", "outliers"),
            error("bf16", "int8", "row_scales", "outliers"));
}

}  // namespace
}  // namespace plumbline
