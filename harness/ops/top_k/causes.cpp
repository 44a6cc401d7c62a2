// The known wrong ways to choose. A choice is not close to one variant and far from another.

#include "harness/judge/diagnosis/diagnose.h"
#include "harness/judge/verdict.h"
#include "harness/ops/top_k/router_cases.h"

namespace plumbline {
namespace {

Mutation with_logits(const std::function<double(double)>& misread) {
  return [=](Edit& edit) {
    rewrite_operand(edit, "logits",
                    [&](reference::Matrix& logits) { logits = logits.unaryExpr(misread); });
  };
}

class ChoiceExhibit : public Exhibit {
 public:
  ChoiceExhibit(WrongOutput wrong, reference::Matrix actual)
      : wrong_(std::move(wrong)), actual_(std::move(actual)) {}

  std::vector<Candidate> candidates(const Search& search) override {
    std::vector<Candidate> found;
    if (search.round != Round::exact) return found;
    const auto consider = [&](const Cause& cause, const Mutation& misread) {
      const Candidate candidate{.cause = cause};
      if (std::ranges::any_of(found, [&](const Candidate& c) { return c.is_same(candidate); }))
        return;
      if (const auto support = support_of(misread))
        found.emplace_back(candidate).support = *support;
    };
    consider({"router_ranking", "the smallest logits chosen"},
             with_logits([](double x) { return -x; }));
    consider({"router_ranking", "the logits of largest magnitude chosen"},
             with_logits([](double x) { return std::abs(x); }));
    for (const DType narrow : {DType::f16, DType::bf16}) {
      consider({"router_low_precision", fmt::format("the logits ranked in {}", name_of(narrow))},
               with_logits([&](double x) { return reference::Format::of(narrow).round(x); }));
    }
    const auto& op = std::get<TopKParams>(wrong_.context.op);
    if (op.selection_bias) {
      consider({"router_bias", "experts chosen without the selection bias"},
               without({"selection_bias"}));
      consider({"router_bias", "the selection bias added before the sigmoid"}, [&](Edit& edit) {
        rewrite_operand(edit, "logits", [&](reference::Matrix& logits) {
          logits.rowwise() += reference::Row(reference::load_all(op.selection_bias));
        });
        without({"selection_bias"})(edit);
      });
    }
    for (int64_t taken = op.groups;
         op.groups > 1 && taken * op.logits.width() >= op.groups * op.choices.width(); --taken) {
      consider({"router_groups", fmt::format("experts chosen from {} of the {} groups, not from {}",
                                             taken, op.groups, op.top_groups)},
               with_scalar("top_groups", static_cast<double>(taken)));
    }
    return found;
  }

 private:
  // How many logits the misreading puts strictly behind a token's choices. Nothing if it does not
  // lead to those choices.
  std::optional<int64_t> support_of(const Mutation& misread) const {
    Edit edit{wrong_.context.op};
    misread(edit);
    const reference::Expected expected = reference::evaluate(edit.op, wrong_.request)[0];
    if (!judge(expected, actual_, wrong_.request.tokens).passed()) return std::nullopt;
    int64_t behind = 0;
    for (int64_t row = 0; row < actual_.rows(); ++row) {
      const auto last = static_cast<int64_t>(expected.value(row, actual_.cols() - 1));
      const reference::Row below = expected.scores(row, last) - expected.scores.row(row);
      // Ties aside, a misreading whose scores drown in their slack leads to any choices.
      if ((below > 0 && below <= expected.score_slack.row(row)).count() > actual_.cols()) continue;
      behind += (below > 0).count();
    }
    return behind > 0 ? std::optional(behind) : std::nullopt;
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
