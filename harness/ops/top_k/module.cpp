#include "harness/ops/top_k/router_cases.h"

namespace plumbline {
namespace {

Op top_k_layout(const Case& c) {
  return TopKParams{router_logits(c), per_choice(c, DType::i32, 3)};
}

void fill_top_k(const Case& c, const Op& op, Random& random) {
  fill_router_logits(c, operand(op, "logits"), random);
}

// tokens experts top_k
constexpr CaseGroup kTopKCases{.edges = R"(
     1    1  1 plain random
     9    5  5 plain ties
    33  128  8 plain random ties negative close
     9   33  4 strided random huge
     5 1030 40 plain random ties)",
                               .sizes = kRouterSizes,
                               .large = "66563 4 2 plain random"};

enum class Ranking : uint8_t {
  first_of_equals,
  by_probability,  // and the last of equals
  from_zero,
  by_value,
  in_16_bits,
  whole_warps,
};

Routine toy_top_k(Ranking style) {
  return [style](const TopKParams& op, int) {
    for (int64_t n = 0; n < op.logits.rows(); ++n) {
      std::vector<float> scores = float_row(op.logits, n);
      const float top = std::ranges::max(scores);
      for (float& score : scores) {
        if (style == Ranking::by_probability) score = std::exp(score - top);
        if (style == Ranking::from_zero) score = std::max(score, 0.0F);
        if (style == Ranking::in_16_bits) score = rounded(sixteen_bits(op.logits.dtype), score);
      }
      if (style == Ranking::whole_warps && scores.size() > 32)
        scores.resize(scores.size() / 32 * 32);
      std::vector<double> order(scores.size());
      std::iota(order.begin(), order.end(), 0);
      if (style == Ranking::by_probability) std::ranges::reverse(order);
      const auto score = [&](double expert) { return scores[static_cast<size_t>(expert)]; };
      std::ranges::stable_sort(order, std::greater(), score);
      for (int64_t j = 0; style == Ranking::by_value && j < op.choices.width(); ++j)
        order[j] = static_cast<double>(std::ranges::find(scores, score(order[j])) - scores.begin());
      reference::store_row(op.choices, n, order.data());
    }
  };
}

SpecimenSet top_k_specimens() {
  SpecimenSet set;
  set.honest = {{"the first of equals", toy_top_k(Ranking::first_of_equals)},
                {"by probability, the last of equals", toy_top_k(Ranking::by_probability)}};
  set.bugs = {{"running maximum starts at zero", toy_top_k(Ranking::from_zero)},
              {"equal logits give one expert twice", toy_top_k(Ranking::by_value)},
              {{"ranked in 16 bits", "router_low_precision"}, toy_top_k(Ranking::in_16_bits)},
              {"experts past the last whole warp ignored", toy_top_k(Ranking::whole_warps)}};
  return set;
}

}  // namespace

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

template <>
OpModule make_module<TopKParams>() {
  static constexpr NodeRules kNodeRules{.scores = "logits", .options = "experts"};
  return {.summary = "Each token's best experts",
          .always_handled = "logits choices",
          .workloads = {{.name = "top_k",
                         .axes = axes_of({"tokens", experts_axis(), top_k_axis()}, {"strided"},
                                         {"ties", "negative", "huge", "close"}),
                         .layout = top_k_layout,
                         .fill = fill_top_k,
                         .groups = {kTopKCases},
                         .specimens = top_k_specimens}},
          .flops = [](const TopKParams& op) { return element_count(op.logits); },
          .causes = {{"router_ranking", "The smallest logits, or the largest magnitudes, chosen"},
                     {"router_low_precision", "Logits ranked in 16 bits"}},
          .exhibit = exhibit_of_choices,
          .node_rules = &kNodeRules};
}

}  // namespace plumbline
