#include "harness/ops/top_k/router_cases.h"

namespace plumbline {
namespace {

Op top_k_layout(const Case& c) {
  TopKParams op{router_logits(c), per_choice(c, DType::i32, 3), selection_bias(c),
                c.has_variant("sigmoid")};
  if (c.has_variant("grouped")) {
    op.groups = c.number("experts") % 32 == 0 ? 8 : 4;
    op.top_groups = op.groups / 2;
  }
  return op;
}

void fill_top_k(const Case& c, const Op& op, Random& random) {
  fill_router_logits(c, operand(op, "logits"), random);
  fill_selection_bias(c, operand(op, "selection_bias"), random);
}

// tokens experts top_k
constexpr CaseGroup kTopKCases{.edges = R"(
     1    1  1 plain random
     9    5  5 plain ties
    33  128  8 plain random ties negative close
     9   33  4 strided random huge
    33  256  8 sigmoid+biased+grouped random ties negative offset
    17   20  4 sigmoid+biased+grouped+strided random offset
    17   64  6 sigmoid+biased random close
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
  bias_inside_sigmoid,
  groups_by_best,
  losers_zeroed,
};

void toy_limit_to_groups(const TopKParams& op, Ranking style, std::vector<float>& scores) {
  const int64_t size = std::ssize(scores) / op.groups;
  std::vector<std::pair<float, int64_t>> ranked;
  for (int64_t group = 0; group < op.groups; ++group) {
    std::vector own(scores.begin() + group * size, scores.begin() + (group + 1) * size);
    std::ranges::sort(own, std::greater());
    ranked.emplace_back(own[0] + (style == Ranking::groups_by_best ? 0 : own[1]), group);
  }
  std::ranges::sort(ranked, std::greater());
  for (const auto& [sum, group] : std::span(ranked).subspan(op.top_groups))
    std::fill_n(scores.begin() + group * size, size,
                style == Ranking::losers_zeroed ? 0 : -INFINITY);
}

std::vector<float> toy_scores(const TopKParams& op, Ranking style, int64_t token) {
  std::vector<float> scores = float_row(op.logits, token);
  const std::vector<float> bias =
      op.selection_bias ? float_row(op.selection_bias, 0) : std::vector<float>(scores.size());
  const auto score = [&](float x) { return op.sigmoid ? 1 / (1 + std::exp(-x)) : x; };
  std::ranges::transform(scores, bias, scores.begin(), [&](float logit, float own) {
    return style == Ranking::bias_inside_sigmoid ? score(logit + own) : score(logit) + own;
  });
  if (op.groups > 1) toy_limit_to_groups(op, style, scores);
  return scores;
}

Routine toy_top_k(Ranking style) {
  return [style](const TopKParams& op, int) {
    for (int64_t n = 0; n < op.logits.rows(); ++n) {
      std::vector<float> scores = toy_scores(op, style, n);
      const float top = std::ranges::max(scores);
      for (float& score : scores) {
        if (style == Ranking::by_probability && op.ranks_logits()) score = std::exp(score - top);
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
  const Misreading<TopKParams> misread{toy_top_k(Ranking::first_of_equals)};
  SpecimenSet set;
  set.honest = {{"the first of equals", toy_top_k(Ranking::first_of_equals)},
                {"by probability, the last of equals", toy_top_k(Ranking::by_probability)}};
  set.bugs = {
      {"running maximum starts at zero", toy_top_k(Ranking::from_zero)},
      {"equal logits give one expert twice", toy_top_k(Ranking::by_value)},
      // A small bias is rounded away whole.
      {{"ranked in 16 bits", "router_low_precision router_bias"}, toy_top_k(Ranking::in_16_bits)},
      {"experts past the last whole warp ignored", toy_top_k(Ranking::whole_warps)},
      misread({"selection bias ignored", "router_bias"},
              [](TopKParams& op) { op.selection_bias = {}; }),
      {{"bias added before the sigmoid", "router_bias"}, toy_top_k(Ranking::bias_inside_sigmoid)},
      misread({"groups ignored", "router_groups"},
              [](TopKParams& op) { op.groups = op.top_groups = 1; }),
      {"groups ranked by their best expert", toy_top_k(Ranking::groups_by_best)},
      {"losing groups' scores set to zero", toy_top_k(Ranking::losers_zeroed)}};
  return set;
}

}  // namespace

// Only its differences matter to a model, so a trained one may lie far from zero.
void fill_selection_bias(const Case& c, const TensorView& bias, Random& random) {
  fill_random(bias, random, 0.1F, [&](int64_t, std::span<float> values) {
    for (float& value : values) {
      if (c.text("input") == "offset") value -= 12;
      if (c.text("input") == "close") value /= 1024;
    }
  });
}

void fill_router_logits(const Case& c, const TensorView& logits, Random& random) {
  const std::string& probe = c.text("input");
  fill_random(logits, random, 2, [&](int64_t row, std::span<float> values) {
    // A kernel that loses the end of a row must not pass because the winners lay elsewhere.
    if (row == 0) values.back() = std::ranges::max(values) + 1;
    for (float& value : values) {
      // Some rows are all equal. A kernel that finds experts again by value repeats one.
      if (probe == "ties") value = row % 4 == 1 ? 1 : std::round(value / 2);
      // Scores far smaller than the bias lose their digits in a sum with it.
      if (probe == "offset") value -= 10;
      // A running maximum that starts at zero; an exponential without the maximum taken out.
      if (probe == "negative") value -= c.has_variant("sigmoid") ? 10 : 120;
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
          .opt_in = "selection_bias sigmoid groups top_groups",
          .workloads = {{.name = "top_k",
                         .axes = axes_of({"tokens", experts_axis(), top_k_axis()},
                                         {"strided", "sigmoid", "biased", "grouped"},
                                         {"ties", "negative", "huge", "close", "offset"}),
                         .layout = top_k_layout,
                         .fill = fill_top_k,
                         .groups = {kTopKCases},
                         .specimens = top_k_specimens}},
          .flops = [](const TopKParams& op) { return element_count(op.logits); },
          .causes = {{"router_ranking", "The smallest logits, or the largest magnitudes, chosen"},
                     {"router_low_precision", "Logits ranked in 16 bits"},
                     {"router_bias",
                      "The selection bias left out, added to the logits, or kept in the weights"},
                     {"router_groups",
                      "Experts chosen from all groups, or from another number of them"}},
          .exhibit = exhibit_of_choices,
          .node_rules = &kNodeRules};
}

}  // namespace plumbline
