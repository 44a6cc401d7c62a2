// The three ops of a mixture of experts.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "harness/base/input_error.h"
#include "harness/cases/op_cases.h"
#include "reference/reference.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

TensorView per_choice(const Case& c, DType dtype, int64_t gap) {
  TensorView view = case_tensor(c, {c.number("tokens"), c.number("top_k")}, gap);
  view.dtype = dtype;
  return view;
}

TensorView router_logits(const Case& c) {
  return case_tensor(c, {c.number("tokens"), c.number("experts")});
}

void fill_router_logits(const Case& c, const TensorView& logits, Random& random) {
  const std::string& probe = c.text("input");
  fill_random(logits, random, 2, [&](int64_t row, std::span<float> values) {
    // A kernel that loses the end of a row must not pass because the winners lay elsewhere.
    if (row == 0) values.back() = std::ranges::max(values) + 1;
    for (float& value : values) {
      // Some rows are all equal. A kernel that finds experts again by value repeats one.
      if (probe == "ties") value = row % 4 == 1 ? 1 : std::round(value / 2);
      // A running maximum that starts at zero; an exponential without the maximum taken out.
      if (probe == "negative") value -= 120;
      if (probe == "huge") value += 120;
      // Closer together than 16 bits can tell. Every other row keeps its clear losers, which tell a
      // coarse ranking from no ranking.
      if (probe == "close" && (row % 2 == 0 || value > -1)) value = 1 + value / 4096;
    }
  });
}

Op top_k_layout(const Case& c) {
  return TopKParams{router_logits(c), per_choice(c, DType::i32, 3)};
}

void fill_top_k(const Case& c, const Op& op, Random& random) {
  fill_router_logits(c, operand(op, "logits"), random);
}

Op route_weights_layout(const Case& c) {
  RouteWeightsParams op{.logits = router_logits(c),
                        .choices = per_choice(c, DType::i32, 3),
                        .weights = per_choice(c, DType::f32, 5),
                        .renormalise = !c.has_variant("over_all")};
  if (c.has_variant("scaled"))
    op.expert_scales = TensorView::dense(nullptr, c.dtype(), {c.number("experts")});
  return op;
}

void fill_route_weights(const Case& c, const Op& any, Random& random) {
  const auto& op = std::get<RouteWeightsParams>(any);
  fill_router_logits(c, op.logits, random);
  if (op.expert_scales) fill_norm_weight(op.expert_scales, random);
  reference::run(TopKParams{op.logits, op.choices});
  // The best choice need not come first.
  for (int64_t n = 0; n < op.choices.rows(); ++n) {
    int32_t* row = op.choices.as<int32_t>() + op.choices.row_offset(n);
    std::rotate(row, row + n % op.choices.width(), row + op.choices.width());
  }
}

Op experts_layout(const Case& c) {
  const int64_t experts = c.number("experts");
  const int64_t hidden = c.number("hidden");
  const int64_t inner = c.number("expert_intermediate");
  const auto matrices = [&](int64_t rows, int64_t depth, TensorView& scales) {
    if (!c.has_variant("mxfp4")) return case_tensor(c, {experts, rows, depth});
    if (depth % kMxfp4BlockValues != 0)
      throw InputError("mxfp4 needs hidden and expert_intermediate to be multiples of 32");
    const int64_t blocks = depth / kMxfp4BlockValues;
    const int64_t gap = c.has_variant("strided") ? 1 : 0;
    scales = TensorView::dense(nullptr, DType::u8, {experts, rows, blocks + 3 * gap})
                 .slice(2, 0, blocks);
    return TensorView::dense(nullptr, DType::u8, {experts, rows, blocks + gap, kMxfp4BlockBytes})
        .slice(2, 0, blocks);
  };
  ExpertsParams op{.x = case_tensor(c, {c.number("tokens"), hidden}, 16),
                   .out = case_tensor(c, {c.number("tokens"), hidden}),
                   .choices = per_choice(c, DType::i32, 3),
                   .weights = per_choice(c, DType::f32, 5),
                   .interleaved = c.has_variant("interleaved")};
  op.gate_up = matrices(2 * inner, hidden, op.gate_up_scales);
  op.down = matrices(hidden, inner, op.down_scales);
  if (c.has_variant("bias")) {
    op.gate_up_bias = case_tensor(c, {experts, 2 * inner});
    op.down_bias = case_tensor(c, {experts, hidden});
  }
  if (c.has_variant("gelu_tanh")) op.activation = Activation::gelu_tanh;
  if (c.has_variant("gelu_erf")) op.activation = Activation::gelu_erf;
  if (c.has_variant("relu")) op.activation = Activation::relu;
  if (c.has_variant("clamped")) {
    op.limit = 7;
    op.alpha = 1.702F;
    op.up_offset = 1;
  }
  return op;
}

void fill_experts(const Case& c, const Op& any, Random& random) {
  const auto& op = std::get<ExpertsParams>(any);
  const std::string& probe = c.text("input");
  // Past the clamps, and into both tails of the activation.
  fill_random(op.x, random, probe == "large" ? 6 : 1, [&](int64_t, std::span<float> values) {
    if (probe == "outliers") add_outliers(values, 20);
  });
  const int64_t count = op.choices.width();
  fill_random(op.weights, random, 1, [&](int64_t, std::span<float> values) {
    for (float& value : values) value = std::exp(value / 2) / static_cast<float>(count);
  });
  // When crowded, every token takes the last experts, which overflows any fixed capacity.
  std::vector<int32_t> pool(probe == "crowded" ? count : op.down.shape[0]);
  std::iota(pool.begin(), pool.end(), op.down.shape[0] - std::ssize(pool));
  for (int64_t n = 0; n < op.choices.rows(); ++n) {
    for (int64_t j = 0; j < count; ++j) {
      std::swap(pool[j], pool[j + random.below(std::ssize(pool) - j)]);
      op.choices.as<int32_t>()[op.choices.row_offset(n) + j] = pool[j];
    }
  }
  fill_expert_matrices(op.gate_up, op.gate_up_scales, random);
  fill_expert_matrices(op.down, op.down_scales, random);
  fill_random(op.gate_up_bias, random, 0.5F);
  fill_random(op.down_bias, random, 0.5F);
}

}  // namespace

void fill_expert_matrices(const TensorView& matrices, const TensorView& scales, Random& random) {
  if (!scales) return fill_matrix(matrices, random);
  constexpr double kCodeSize = 3;  // about the RMS of the 16 codes
  const auto depth = static_cast<double>(scales.width() * kMxfp4BlockValues);
  const int64_t middle = 127 - std::lround(std::log2(kCodeSize * std::sqrt(depth)));
  for (int64_t row = 0; row < scales.rows(); ++row) {
    std::byte* blocks = matrices.bytes_at(matrices.row_offset(row * scales.width()));
    for (int64_t block = 0; block < scales.width(); ++block) {
      const std::array codes = {random.bits(), random.bits()};
      std::memcpy(blocks + block * kMxfp4BlockBytes, codes.data(), kMxfp4BlockBytes);
      scales.as<uint8_t>()[scales.row_offset(row) + block] = middle - 1 + random.below(3);
    }
  }
}

OpCases top_k_cases() {
  return {{"top_k", axes_of({"tokens", "experts", "top_k"}, {"strided"},
                            {"ties", "negative", "huge", "close"})},
          top_k_layout,
          fill_top_k};
}

OpCases route_weights_cases() {
  return {
      {"route_weights", axes_of({"tokens", "experts", "top_k"}, {"over_all", "scaled", "strided"},
                                {"ties", "negative", "huge"})},
      route_weights_layout,
      fill_route_weights};
}

OpCases experts_cases() {
  return {{"experts", axes_of({"tokens", "hidden", "expert_intermediate", "experts", "top_k"},
                              {"mxfp4", "bias", "interleaved", "clamped", "gelu_tanh", "gelu_erf",
                               "relu", "strided"},
                              {"large", "outliers", "crowded"})},
          experts_layout,
          fill_experts,
          {"x"}};
}

}  // namespace plumbline
