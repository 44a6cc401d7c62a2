// The known wrong ways to choose. A choice is not close to one variant and far from another.

#include "harness/judge/diagnosis/diagnose.h"
#include "harness/judge/verdict.h"
#include "harness/ops/top_k/router_cases.h"

namespace plumbline {
namespace {

class ChoiceExhibit : public Exhibit {
 public:
  ChoiceExhibit(WrongOutput wrong, reference::Matrix actual)
      : wrong_(std::move(wrong)), actual_(std::move(actual)) {}

  std::vector<Candidate> candidates(const Search& search) override {
    std::vector<Candidate> found;
    if (search.round != Round::exact) return found;
    const auto consider = [&](const Cause& cause, const std::function<double(double)>& misread) {
      const Candidate candidate{.cause = cause};
      if (std::ranges::any_of(found, [&](const Candidate& c) { return c.is_same(candidate); }))
        return;
      if (const auto support = support_of(misread))
        found.emplace_back(candidate).support = *support;
    };
    consider({"router_ranking", "the smallest logits chosen"}, [](double x) { return -x; });
    consider({"router_ranking", "the logits of largest magnitude chosen"},
             [](double x) { return std::abs(x); });
    for (const DType narrow : {DType::f16, DType::bf16}) {
      consider({"router_low_precision", fmt::format("the logits ranked in {}", name_of(narrow))},
               [&](double x) { return reference::Format::of(narrow).round(x); });
    }
    return found;
  }

 private:
  // How many logits the misreading puts strictly behind a token's choices. Nothing if it does not
  // lead to those choices.
  std::optional<int64_t> support_of(const std::function<double(double)>& misread) const {
    const auto& op = std::get<TopKParams>(wrong_.context.op);
    const reference::Matrix logits = reference::load_all(op.logits).unaryExpr(misread);
    const Op variant = TopKParams{reference::view_of(logits), op.choices};
    const reference::Expected expected = reference::evaluate(variant, wrong_.request)[0];
    if (!judge(expected, actual_, wrong_.request.tokens).passed()) return std::nullopt;
    int64_t behind = 0;
    for (int64_t row = 0; row < actual_.rows(); ++row) {
      const auto last = static_cast<int64_t>(expected.value(row, actual_.cols() - 1));
      behind += (expected.scores.row(row) < expected.scores(row, last)).count();
    }
    return behind;
  }

  WrongOutput wrong_;
  reference::Matrix actual_;
};

}  // namespace

MappedExhibit exhibit_of_choices(const WrongOutput& wrong) {
  const auto& op = std::get<TopKParams>(wrong.context.op);
  const reference::Indices& tokens = wrong.request.tokens;
  const reference::Expected honest = reference::evaluate(op, wrong.request)[0];
  reference::Matrix actual = wrong.actual(honest);
  ErrorMap map(wrong.sequences, op.choices.rows() / wrong.sequences, 1, actual.cols());
  for (int64_t i = 0; i < actual.rows(); ++i) {
    const Verdict verdict = judge_choices(honest, i, actual.row(i), tokens[i]);
    std::vector<double> shares(actual.cols());
    shares[verdict.worst.channel] = verdict.error_over_budget;
    map.add(tokens[i], shares);
  }
  return {std::move(map), std::make_unique<ChoiceExhibit>(wrong, std::move(actual))};
}

}  // namespace plumbline
