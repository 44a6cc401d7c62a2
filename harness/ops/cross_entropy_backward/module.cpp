#include "harness/ops/op_kit.h"

namespace plumbline {
namespace {

constexpr int32_t kIgnoredTarget = -100;

Op loss_backward_layout(const Case& c) {
  const int64_t tokens = c.number("tokens");
  return CrossEntropyBackwardParams{.logits = case_tensor(c, {tokens, c.number("features")}),
                                    .dlogits = case_tensor(c, {tokens, c.number("features")}, 16),
                                    .targets = TensorView::dense(nullptr, DType::i32, {tokens}),
                                    .dout = TensorView::dense(nullptr, DType::f32, {tokens, 1})};
}

// Every other target is the likeliest token, where p - 1 cancels.
void fill_loss_backward(const Case& c, const CrossEntropyBackwardParams& op, Random& random) {
  c.text("input") == "random" ? fill_random(op.logits, random, 3) : fill_rows(c, op.logits, random);
  for (int64_t n = 0; n < op.logits.rows(); ++n) {
    int64_t target = n == 0 ? op.logits.width() - 1 : random.below(op.logits.width());
    if (n % 2 == 1) reference::load_rows(op.logits, {&n, 1}).row(0).maxCoeff(&target);
    if (c.has_variant("ignored") && n % 3 == 1) target = kIgnoredTarget;
    reference::store(op.targets, n, static_cast<double>(target));
    reference::store(op.dout, n, 1 + random.uniform() / 2);
  }
}

// tokens features
constexpr CaseGroup kLossBackwardCases{.edges = R"(
     1     2 plain random
     9   333 ignored+strided random extreme
     5  4096 plain random tiny constant extreme
     3 20011 ignored random)",
                                       .sizes = "tokens=9,2,67 features=200,64,37",
                                       .large = "2 66563 plain random"};

// A row's target is its one element of the other sign, and a row of zeros was ignored.
reference::Matrix targets_seen(const CrossEntropyBackwardParams& op, const OutputSample& sample) {
  reference::Matrix targets = reference::load_all(op.targets);
  for (int64_t i = 0; i < std::ssize(sample.tokens); ++i) {
    const double dout = reference::load_rows(op.dout, {&sample.tokens[i], 1})(0);
    int64_t target = 0;
    const double least = (sample.actual.row(i) * dout).minCoeff(&target);
    if (least < 0) targets(sample.tokens[i]) = static_cast<double>(target);
    if ((sample.actual.row(i) == 0).all()) targets(sample.tokens[i]) = kIgnoredTarget;
  }
  return targets;
}

// Other targets change how many tokens a mean is taken over, so each comes with a factor.
void try_other_targets(Suspect& suspect, const CrossEntropyBackwardParams& op) {
  const OutputSample* sample = suspect.evidence().sample();
  if (sample == nullptr) return;
  const reference::Matrix right = reference::load_all(op.targets), seen = targets_seen(op, *sample);
  int64_t wrong = 0, counted = 0;
  std::array<int64_t, 2> shifted{};  // that have the target of the token before, and after
  for (const int64_t n : sample->tokens) {
    const auto is_seen = [&](int64_t other) {
      return other >= 0 && other < right.size() &&
             std::max(right(other), -1.0) == std::max(seen(n), -1.0);
    };
    if (is_seen(n)) continue;
    ++wrong;
    counted += right(n) < 0 ? 1 : 0;
    shifted[0] += is_seen(n - 1) ? 1 : 0;
    shifted[1] += is_seen(n + 1) ? 1 : 0;
  }
  const auto consider = [&](const char* cause, const char* what) {
    suspect.solve(cause, {{1},
                          Claim::fitted,
                          [=](const std::vector<double>&) { return std::string(what); },
                          [&](Edit& edit, const std::vector<double>& factor) {
                            rewrite_operand(edit, "targets",
                                            [&](reference::Matrix& targets) { targets = seen; });
                            edit.factors = reference::Matrix::Constant(1, 1, factor[0]);
                            edit.rounds_before_factors = true;
                          }});
  };
  // A sequence's first or last token has no neighbour's target to take.
  if (wrong > 0 && counted == wrong) {
    consider("ignored_counted", "a loss for tokens that are to be ignored");
  } else if (2 * std::ranges::max(shifted) > std::max<int64_t>(wrong, 2)) {
    consider("labels_shifted",
             shifted[0] > shifted[1]
                 ? "the target of the token before, as if the labels were not shifted"
                 : "the target of the token after, as if the labels were shifted twice");
  }
}

void try_loss_backward_causes(Suspect& suspect, const CrossEntropyBackwardParams& op) {
  try_other_targets(suspect, op);
  gradient_scale(suspect, {"dout"});
}

enum class LossStyle : uint8_t { divides, by_log_softmax, log_in_16_bits, no_maximum };

Routine toy_loss_backward(LossStyle style) {
  return [style](const CrossEntropyBackwardParams& op, int) {
    const DType logs =
        style == LossStyle::log_in_16_bits ? sixteen_bits(op.logits.dtype) : DType::f32;
    for (int64_t row = 0; row < op.logits.rows(); ++row) {
      std::vector<float> x = float_row(op.logits, row);
      const auto target = static_cast<int64_t>(reference::load(op.targets, row));
      const float dout = target < 0 ? 0 : float_row(op.dout, row)[0];
      const float max = style == LossStyle::no_maximum ? 0 : std::ranges::max(x);
      float sum = 0;
      for (const float logit : x) sum += std::exp(logit - max);
      for (float& logit : x) {
        logit = dout * (style == LossStyle::divides
                            ? std::exp(logit - max) / sum
                            : std::exp(rounded(logs, logit - (max + std::log(sum)))));
      }
      if (target >= 0) x[target] -= dout;
      reference::store_row(op.dlogits, row, x.data());
    }
  };
}

SpecimenSet loss_backward_specimens() {
  using Params = CrossEntropyBackwardParams;
  const Misreading<Params> misread{toy_loss_backward(LossStyle::divides)};
  SpecimenSet set;
  set.honest = {
      {"serial sums", misread.honest},
      {"by the log-sum-exp", toy_loss_backward(LossStyle::by_log_softmax), kEagerRounding}};
  set.bugs = {
      {{"the log-softmax kept in 16 bits", "rounding"},
       toy_loss_backward(LossStyle::log_in_16_bits)},
      {{"no maximum subtracted", "non_finite"}, toy_loss_backward(LossStyle::no_maximum)},
      misread({"labels not shifted", "labels_shifted ignored_counted"},
              [](Params& op, HostTensors& storage) {
                float before = 0;
                replace_each(op.targets, storage,
                             [&](float id) { return std::exchange(before, id); });
              }),
      misread({"ignored tokens counted", "ignored_counted"}, [](Params& op, HostTensors& storage) {
        replace_each(op.targets, storage, [](float id) { return std::max(id, 0.0F); });
      })};
  add_output_bugs(set);
  return set;
}

}  // namespace

template <>
OpModule make_module<CrossEntropyBackwardParams>() {
  static constexpr NodeRules kNodeRules{.starts_backward = true};
  AxisSpec classes = SizeAxis("features");
  classes.help = "logits of a token";
  return {
      .summary = "The gradient of each token's loss",
      .always_handled = "logits targets dout dlogits",
      .workloads =
          {{.name = "cross_entropy_backward",
            .axes = axes_of({"tokens", classes}, {"ignored", "strided"},
                            {"tiny", "constant", "extreme"}),
            .layout = loss_backward_layout,
            .fill = fill_loss_backward,
            .groups = {kLossBackwardCases},
            .groups_for =
                [](const std::vector<Case>&) {
                  return std::vector{CrossEntropyBackwardParams::kName, ScaleBackwardParams::kName};
                },
            .specimens = loss_backward_specimens}},
      .flops = [](const CrossEntropyBackwardParams& op) { return 5 * element_count(op.logits); },
      .causes = {{"labels_shifted", "Each token given its neighbour's target"},
                 {"ignored_counted", "A loss for the tokens that are to be ignored"}},
      .shared_causes = "gradient_scale",
      .try_causes = try_loss_backward_causes,
      .node_rules = &kNodeRules};
}

}  // namespace plumbline
