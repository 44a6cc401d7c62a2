#include "tests/kernels/cpu/target_test.h"

namespace plumbline::cpu {
namespace {

const std::vector<std::string> kAttentionVariants = {
    "in_cache", "ragged+left_padded+lse+strided", "window+softcap+sinks+lse",
    "noncausal+bool_mask+in_cache", "additive_mask+strided+window"};

// batch, heads, kv_heads, head_dim, q_len, kv_len
TEST_P(EachTarget, Decode) {
  expect_right(*backend(), dtypes(), "attention",
               {{1, 4, 1, 128, 1, 1},
                {3, 6, 2, 40, 1, 1100},
                {2, 7, 1, 80, 1, 521},
                {2, 2, 2, 200, 1, 131},
                {1, 2, 1, 512, 1, 37},
                {2, 4, 2, 64, 5, 523},
                {1, 17, 1, 33, 1, 70}},
               kAttentionVariants);
}

TEST_P(EachTarget, Prefill) {
  expect_right(*backend(), dtypes(), "attention",
               {{1, 1, 1, 8, 1, 3},
                {2, 6, 2, 24, 19, 19},
                {1, 7, 1, 80, 11, 301},
                {2, 1, 1, 15, 150, 150},
                {1, 4, 1, 264, 30, 140}},
               kAttentionVariants);
}

TEST_P(EachTarget, Vanilla) {
  expect_right(*backend(), dtypes(), "attention", {{2, 4, 2, 40, 1, 50}, {2, 3, 1, 32, 23, 270}},
               {"vanilla", "vanilla+ragged+left_padded+window+lse", "vanilla+noncausal+bool_mask"});
}

TEST(CpuAttention, OffsetsPast32Bits) {
  expect_right(*make_cpu_backend(), {DType::bf16}, "attention",
               {{2, 2, 1, 32, 1, 9}, {2, 2, 1, 32, 9, 9}}, {"far_apart"});
}

}  // namespace
}  // namespace plumbline::cpu
