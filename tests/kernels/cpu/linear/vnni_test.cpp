#include <gtest/gtest.h>

#include <memory>

#include "harness/formats/format_module.h"
#include "kernels/cpu/formats/ggml_blocks/vnni_panel.h"
#include "kernels/cpu/tensor_access.h"

namespace plumbline::cpu {
namespace {

void model_of_vpdpbusd(PanelWords& sums, const PanelWords& codes, const int8_t* inputs) {
  for (int lane = 0; lane < kIntegerPanelRows; ++lane) {
    for (int i = 0; i < 4; ++i) sums[lane] += (codes[lane] >> 8 * i & 255) * inputs[i];
  }
}

template <CodeForm kForm>
void expect_the_sums_of_avx2(const WeightFormat& format, int64_t depth) {
  constexpr int64_t kTokens = 2 * kIntegerTileTokens;
  const IntegerProduct& product = *integer_product(format);
  HostTensors storage;
  Random random(depth);
  Weight weight = format.layout({&format, kIntegerPanelRows, depth});
  weight.codes = storage.allocate(weight.codes);
  module_of(format).fill(weight, random);
  const auto panel = std::make_unique<IntegerPanel>();
  product.pack(rows_along(weight.codes, 0, weight.codes.bytes_at(0), weight.rows), depth, 0,
               *panel);
  std::vector<InputChunk> input(kTokens * kSlabChunks);
  std::vector<float> row(depth);
  for (int64_t token = 0; token < kTokens; ++token) {
    // The first has every code at its largest.
    for (float& x : row) x = token == 0 ? 1 : random.bell();
    for (int64_t chunk = 0; chunk < chunks_in_row(depth); ++chunk)
      product.quantise(row.data(), depth, chunk, input[token * kSlabChunks + chunk]);
  }
  const auto sums_of = [&](auto multiply) {
    Eigen::ArrayXf sums = Eigen::ArrayXf::Ones(kTokens * kIntegerPanelRows);
    multiply(*panel, depth, 0, input.data(), kTokens, sums.data());
    return sums;
  };
  const Eigen::ArrayXf due = sums_of(product.multiply);
  EXPECT_GT((due - 1).abs().mean(), 0.3) << format.name;
  EXPECT_LT((sums_of(multiply_panel_vnni<kForm, model_of_vpdpbusd>) - due).abs().maxCoeff(), 1e-4)
      << format.name;
  if (!has_vnni()) return;
  EXPECT_LT((sums_of(product.multiply_vnni) - due).abs().maxCoeff(), 1e-4) << format.name;
}

TEST(LinearVnni, GivesTheSumsOfAvx2) {
  if (integer_product(kQ8_0) == nullptr) GTEST_SKIP() << "the host has no AVX2";
  expect_the_sums_of_avx2<CodeForm{.is_signed = true}>(kQ8_0, 576);
  expect_the_sums_of_avx2<CodeForm{}>(kQ4_0, 800);
  expect_the_sums_of_avx2<CodeForm{}>(kQ5_0, 256);
  expect_the_sums_of_avx2<CodeForm{.has_offsets = true}>(kQ4_K, 1024);
  expect_the_sums_of_avx2<CodeForm{.group = 16}>(kQ6_K, 512);
}

}  // namespace
}  // namespace plumbline::cpu
