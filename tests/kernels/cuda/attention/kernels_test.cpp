// The kernels under the verdict, on shapes chosen from their tiles: rings that wrap, blocks with
// several tiles, empty splits, and a partial tile at every edge.

#include "tests/kernels/cuda/emulated.h"

namespace plumbline::cuda {
namespace {

const std::vector<std::string> kFeatureMixes = {
    "noncausal+ragged+left_padded+in_cache+lse", "window+softcap+sinks+lse+strided",
    "bool_mask+ragged+lse", "additive_mask+left_padded+softcap+strided",
    "additive_mask+noncausal+window"};

// The probes, in the dtype that suffers most from each.
void expect_probes_right(Emulated& emulated, const AttentionShape& shape, const std::string& kernel,
                         const std::string& variant = "") {
  for (const char* input : {"needle", "ramp", "extreme_high", "extreme_low", "flat"}) {
    emulated.expect_right(attention_case(shape, variant + "lse", "fp16", input), kernel);
  }
  emulated.expect_right(
      attention_case(shape, variant + "left_padded+in_cache", "bf16", "nan_unused"), kernel);
}

TEST(Decode, WrapsItsRingsAtEveryHeadSize) {
  Emulated emulated(Arch::sm90a);
  for (const char* dtype : {"fp16", "bf16"}) {
    emulated.expect_right(attention_case({1, 14, 2, 64, 1, 1700}, "plain", dtype), "decode");
    emulated.expect_right(attention_case({1, 10, 2, 128, 1, 901}, "plain", dtype), "decode");
    emulated.expect_right(attention_case({1, 3, 3, 256, 1, 411}, "plain", dtype), "decode");
    for (const int64_t head_dim : {8, 80, 200, 264, 512})
      emulated.expect_right(attention_case({1, 3, 1, head_dim, 2, 411}, "lse+strided", dtype),
                            "decode");
  }
}

TEST(Decode, MakesDoWithLessSharedMemory) {
  Chip sm_86 = small_chip(Arch::sm80);
  sm_86.shared_bytes = 99 << 10;
  Emulated emulated(sm_86);
  emulated.expect_right(attention_case({1, 10, 2, 128, 1, 901}), "decode");
  emulated.expect_right(attention_case({1, 2, 2, 256, 1, 99}), "vanilla");
}

TEST(Decode, TakesEveryFeatureAndProbe) {
  Emulated emulated(Arch::sm80);
  for (const std::string& variant : kFeatureMixes) {
    emulated.expect_right(attention_case({2, 7, 1, 128, 3, 530}, variant), "decode");
  }
  expect_probes_right(emulated, {1, 4, 2, 64, 1, 700}, "decode_mma");
}

TEST(Decode, MergesManySplitsAndEmptyOnes) {
  Chip h100 = small_chip(Arch::sm90a);
  h100.multiprocessors = 132;
  Emulated emulated(h100);
  emulated.expect_right(attention_case({2, 4, 1, 128, 1, 1400}, "ragged+sinks+lse"),
                        "decode_mma_bf16_split22");
  emulated.expect_right(attention_case({1, 71, 1, 64, 1, 1}), "decode_mma_bf16_split1");
}

class Flash : public testing::TestWithParam<Arch> {
 protected:
  const std::string kernel = GetParam() == Arch::sm80 ? "flash_mma" : "flash_wgmma";
};

TEST_P(Flash, SpansSeveralTilesAtEveryHeadSize) {
  Emulated emulated(GetParam());
  for (const char* dtype : {"fp16", "bf16"}) {
    emulated.expect_right(attention_case({1, 3, 1, 64, 390, 390}, "plain", dtype), kernel);
    emulated.expect_right(attention_case({1, 1, 1, 128, 130, 401}, "plain", dtype), kernel);
    emulated.expect_right(attention_case({1, 1, 1, 256, 70, 201}, "in_cache", dtype), kernel);
    for (const int64_t head_dim : {8, 80, 200}) {
      emulated.expect_right(attention_case({1, 3, 1, head_dim, 50, 301}, "lse+strided", dtype),
                            kernel);
      emulated.expect_right(attention_case({1, 1, 1, head_dim, 120, 120}, "strided", dtype),
                            kernel);
    }
    for (const int64_t head_dim : {264, 512})
      emulated.expect_right(attention_case({1, 2, 1, head_dim, 70, 141}, "lse", dtype),
                            "flash_mma");
  }
}

TEST_P(Flash, TakesEveryFeatureAndProbe) {
  Emulated emulated(GetParam());
  for (const std::string& variant : kFeatureMixes) {
    emulated.expect_right(attention_case({2, 2, 1, 64, 140, 300}, variant), kernel);
  }
  expect_probes_right(emulated, {1, 1, 1, 64, 100, 300}, kernel);
}

// Each of two resident blocks takes several tiles, some of which see no key at all.
TEST_P(Flash, IsRightUnderEverySchedule) {
  Chip chip = small_chip(GetParam());
  chip.multiprocessors = 2;
  for (const emulator::Schedule schedule : emulator::kSchedules) {
    Emulated emulated(chip, ProductPath::fused, schedule);
    emulated.expect_right(
        attention_case({3, 1, 1, 64, 390, 390}, "left_padded+in_cache+lse", "bf16", "nan_unused"),
        kernel);
  }
}

TEST(HopperFlash, TakesEveryFeatureThroughTmaAndInSplits) {
  Emulated emulated(Arch::sm90a);
  for (const std::string& variant : kFeatureMixes) {
    emulated.expect_right(attention_case({2, 1, 1, 64, 520, 600}, variant), "flash_wgmma_bf16");
    emulated.expect_right(attention_case({1, 5, 1, 64, 21, 1500}, variant + "+in_cache"),
                          "flash_wgmma_packed");
  }
  expect_probes_right(emulated, {1, 5, 1, 64, 21, 1500}, "flash_wgmma_packed");
}

TEST(HopperFlash, GathersRightlyUnderEverySchedule) {
  Chip chip = small_chip(Arch::sm90a);
  chip.multiprocessors = 2;
  for (const emulator::Schedule schedule : emulator::kSchedules) {
    Emulated emulated(chip, ProductPath::fused, schedule);
    emulated.expect_right(
        attention_case({3, 3, 1, 64, 150, 390}, "left_padded+in_cache+lse", "bf16", "nan_unused"),
        "flash_wgmma_packed");
  }
}

INSTANTIATE_TEST_SUITE_P(Cuda, Flash, testing::Values(Arch::sm80, Arch::sm90a),
                         [](const auto& test) {
                           return test.param == Arch::sm80 ? "sm80" : "sm90a";
                         });

TEST(Vanilla, CoversWhatFlashRefuses) {
  Emulated emulated(Arch::sm80);
  for (const std::string& variant : kFeatureMixes) {
    emulated.expect_right(attention_case({2, 6, 2, 24, 5, 150}, variant, "fp32"), "vanilla_fp32");
  }
  emulated.expect_right(attention_case({1, 2, 1, 528, 3, 300}), "vanilla_bf16");
  emulated.expect_right(attention_case({1, 2, 1, 520, 2, 9}, "plain", "fp32"), "vanilla_fp32");
  expect_probes_right(emulated, {1, 2, 1, 64, 3, 300}, "vanilla", "vanilla+");
}

TEST(Cublaslt, ChunksQueriesOnBothCaches) {
  for (const auto& [path, kernel] : {std::pair(ProductPath::cublaslt, "cublaslt_grouped"),
                                     {ProductPath::cublaslt_expanded, "cublaslt_expanded"}}) {
    Emulated emulated(Arch::sm80, path);
    for (const std::string& variant : kFeatureMixes) {
      emulated.expect_right(attention_case({2, 6, 2, 24, 7, 150}, variant), kernel);
    }
    // A chunk is 64 tokens here, so there is a partial one, at an offset.
    emulated.expect_right(attention_case({1, 4, 2, 16, 70, 301}, "plain", "fp32"), kernel);
    emulated.expect_right(attention_case({3, 6, 2, 64, 1, 601}, "in_cache", "fp16"), kernel);
    emulated.expect_right(attention_case({3, 2, 1, 8, 20, 20}, "left_padded+lse"), kernel);
    expect_probes_right(emulated, {2, 2, 1, 64, 3, 300}, kernel);
  }
}

}  // namespace
}  // namespace plumbline::cuda
