// The general forms of the tensor-core kernels, on more tiles than `bench check` gives them.

#include "tests/kernels/cuda/emulated.h"

namespace plumbline::cuda {
namespace {

Case cache_case(const AttentionShape& shape, int64_t page_size, const std::string& cache,
                const std::string& variant, const std::string& input = "nan_unused") {
  Case c = attention_case(shape, "plain", "bf16", input);
  c.workload = "cached_attention";
  return c.with("page_size", page_size).with("cache", cache).with("variant", variant);
}

TEST(PagedOrQuantisedCache, DecodeWrapsItsRings) {
  Emulated emulated(Arch::sm90a);
  emulated.expect_right(cache_case({2, 5, 1, 128, 1, 500}, 7, "native", "ragged+shared_pages"),
                        "paged_decode_mma_bf16");
  emulated.expect_right(cache_case({1, 4, 1, 64, 1, 900}, 16, "int8", "in_cache"),
                        "paged_decode_mma_int8");
  emulated.expect_right(cache_case({4, 2, 1, 256, 9, 90}, 0, "fp8", "ragged_queries+window+lse"),
                        "decode_mma_fp8");
}

TEST(PagedOrQuantisedCache, FlashTakesRingsCodesAndIdleQueries) {
  for (const auto& [arch, stem] : {std::pair<Arch, std::string>(Arch::sm80, "flash_mma"),
                                   {Arch::sm90a, "flash_wgmma_packed"}}) {
    Emulated emulated(arch);
    emulated.expect_right(
        cache_case({4, 2, 1, 64, 70, 300}, 16, "native", "ragged_queries+window+ring+lse"),
        "paged_" + stem + "_bf16");
    emulated.expect_right(cache_case({1, 1, 1, 128, 70, 141}, 48, "int8", "strided", "outliers"),
                          "paged_" + stem + "_int8");
    emulated.expect_right(cache_case({1, 3, 1, 96, 30, 900}, 7, "int8", "in_cache"),
                          "paged_" + stem + "_int8");
    emulated.expect_right(cache_case({1, 1, 1, 256, 65, 70}, 0, "fp8", "in_cache"), stem + "_fp8");
    emulated.expect_right(cache_case({1, 1, 1, 320, 65, 70}, 0, "fp8", "in_cache"),
                          "flash_mma_fp8");
  }
}

TEST(PagedOrQuantisedCache, DecodeWaitsForNoCode) {
  Emulated emulated(Arch::sm90a);
  const auto workload =
      make_workload(resolve(cache_case({1, 4, 1, 128, 1, 2000}, 16, "int8", "plain", "random")), 1);
  const auto trial = workload->trial(*emulated.backend);
  const KernelCounts counts = emulated.device.count([&] { trial->check(); }).front();
  EXPECT_GT(counts.asynchronous_bytes, 0.95 * counts.global_bytes) << counts.kernel;
}

TEST(PagedOrQuantisedCache, TheRotationSpansSeveralWarps) {
  Emulated emulated(Arch::sm80);
  for (const int64_t head_dim : {96, 1024})
    emulated.expect_right(
        {"test", "hadamard", {{"tokens", 2}, {"heads", 11}, {"head_dim", head_dim}}}, "hadamard");
}

}  // namespace
}  // namespace plumbline::cuda
