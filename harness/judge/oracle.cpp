#include "harness/judge/oracle.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "harness/backends/plugin_op.h"
#include "harness/base/rounding_names.h"
#include "harness/cases/op_cases.h"
#include "harness/judge/examination.h"
#include "reference/reference.h"

namespace plumbline {

namespace {

int64_t sequences_of(const Op& op, const TensorView& output) {
  // Not the output's own first axis, which may count pages.
  return output.rank == 4 ? first_operand(op).shape[0] : 1;
}

bool would_pass_zeros(const reference::Expected& output, const reference::Indices& tokens) {
  for (int64_t row = 0; row < output.value.rows(); ++row) {
    for (int64_t i = 0; i < output.value.cols(); ++i) {
      if (element_over_budget(output, row, i, 0) > 1) return false;
    }
  }
  return judge(output, reference::Matrix::Zero(output.value.rows(), output.value.cols()), tokens)
      .passed();
}

// Whether the budgets exceed the signal. Choices have no size, and a result may truly be zeros.
bool is_blunt(const std::vector<reference::Expected>& outputs, const reference::Indices& tokens) {
  bool has_signal = false;
  for (const reference::Expected& output : outputs) {
    if (output.by_product) continue;
    if (output.scores.size() > 0 || !would_pass_zeros(output, tokens)) return false;
    has_signal |=
        (output.value.unaryExpr([&](double r) { return output.grid.round(r); }) != 0).any();
  }
  return has_signal;
}

}  // namespace

Finding wrong_because(std::string reason) {
  return {.passed = false, .error_over_budget = reference::kInfinity, .reason = std::move(reason)};
}

Oracle::Oracle(Problem problem, uint64_t seed, std::any origin, Depth depth)
    : problem_(std::move(problem)),
      depth_(depth),
      origin_(std::move(origin)),
      tokens_(depth == Depth::full ? sample_tokens(op(), seed) : spot_tokens(op(), seed)) {}

Oracle::Oracle(const Case& c, uint64_t seed) : Oracle(make_problem(c, seed), seed, origin_of(c)) {
  nan_in_unused_slots_ = c.text("input") == kNanUnused;
}

const std::vector<reference::Expected>& Oracle::expected(Rounding rounding) {
  if (!expected_.contains(rounding)) {
    expected_[rounding] = reference::evaluate(op(), {dtype_of(op()), rounding, tokens_});
  }
  return expected_[rounding];
}

Finding Oracle::judge_tokens(const Op& result, const reference::Indices& tokens,
                             const std::vector<reference::Expected>& outputs, Rounding rounding,
                             Effort effort) const {
  Finding finding{.coverage = {.rounding = rounding_text(rounding)}};
  for (const reference::Expected& output : outputs) {
    finding.coverage.rows += written_rows(op(), output);
    finding.coverage.judged += std::ssize(output.rows);
  }
  for (const reference::Expected& output : outputs) {
    const TensorView& produced = operand(result, output.operand);
    Examination examination(output.operand, reader_of(produced));
    examination.add(output, tokens);
    const Verdict verdict = examination.verdict();
    finding.error_over_budget = std::max(finding.error_over_budget, verdict.error_over_budget);
    if (verdict.passed()) continue;
    finding.passed = false;
    finding.reason = fmt::format("{}: {}", output.operand, describe(verdict));
    if (effort == Effort::diagnose) {
      const WrongOutput wrong = examination.as_wrong(
          {op(), origin_}, {dtype_of(op()), rounding, tokens}, sequences_of(op(), produced));
      std::vector<Witness> witnesses = witnesses_;
      witnesses.insert(witnesses.begin(), other_outputs(wrong, result));
      const Diagnosis diagnosis = diagnose(wrong, witnesses);
      finding.reason += fmt::format("; {}; {}", diagnosis.summary(), diagnosis.pattern);
      finding.causes = diagnosis.cause_names();
    }
    if (nan_in_unused_slots_ && verdict.non_finite > 0) {
      finding.reason += fmt::format(
          "; the slots that no sequence owns were poisoned with NaN on purpose: a kernel that "
          "needs them finite says so with '{}' in its accepts",
          kOnlyFiniteSlots);
    }
    break;
  }
  return finding;
}

// Suspects are chosen for their errors, so each is tested alone, and joins the sample's statistics
// only once it has failed.
void Oracle::screen(const Op& result, const KernelInfo& kernel, Effort effort, Finding& finding) {
  reference::Request request{dtype_of(op()), kernel.rounding};
  std::ranges::set_difference(
      most_different_tokens(op(), result, depth_ == Depth::full ? kernel.name : "",
                            expected(kernel.rounding)),
      tokens_, std::back_inserter(request.tokens));
  bool all_passed = true;
  if (!request.tokens.empty()) {
    for (const reference::Expected& output : reference::evaluate(op(), request)) {
      const reference::Matrix actual =
          reference::load_rows(operand(result, output.operand), output.rows);
      const reference::Indices own = output.tokens(request.tokens);
      for (int64_t i = 0; i < std::ssize(own); ++i) {
        Judge alone;
        alone.add(output, actual, i, own[i]);
        const Verdict verdict = alone.verdict();
        all_passed &= verdict.passed();
        if (verdict.passed())
          finding.error_over_budget =
              std::max(finding.error_over_budget, verdict.error_over_budget);
      }
      finding.coverage.judged += std::ssize(output.rows);
    }
  }
  if (!all_passed) {
    request.tokens.insert(request.tokens.end(), tokens_.begin(), tokens_.end());
    std::ranges::sort(request.tokens);
    finding = judge_tokens(result, request.tokens, reference::evaluate(op(), request),
                           kernel.rounding, effort);
  }
  finding.coverage.screened = finding.coverage.rows;
}

Rounding Oracle::fitted_rounding(const Op& result, Rounding declared) {
  const std::vector<Rounding> roundings = roundings_to_try(op(), declared);
  if (roundings.size() == 1) return roundings[0];
  const auto fits = std::ranges::find_if(roundings, [&](Rounding rounding) {
    return judge_tokens(result, tokens_, expected(rounding), rounding, Effort::verdict).passed;
  });
  return fits != roundings.end() ? *fits : roundings[0];
}

Finding Oracle::judge_outputs(const Op& result, KernelInfo kernel, Effort effort) {
  kernel.rounding = fitted_rounding(result, kernel.rounding);
  const std::vector<reference::Expected>& sample = expected(kernel.rounding);
  Finding finding = judge_tokens(result, tokens_, sample, kernel.rounding, effort);
  if (finding.passed && depth_ != Depth::spot && finding.coverage.judged < finding.coverage.rows)
    screen(result, kernel, effort, finding);
  finding.blunt = finding.passed && is_blunt(sample, tokens_);
  return finding;
}

Finding Oracle::judge_run(StagedOp& staged, Effort effort, bool collect) {
  const StagedOp::Result result = staged.download(op(), collect);
  if (const auto input = staged.changed_input(op()))
    return wrong_because("the kernel changed its input " + *input);

  const KernelInfo kernel = staged.kernel().info();
  Finding finding = judge_outputs(result.problem.op, kernel, effort);
  for (const reference::Expected& output : expected(roundings_to_try(op(), kernel.rounding)[0])) {
    const int64_t due = written_rows(op(), output) * output.value.cols();
    const int64_t written = result.written.at(output.operand);
    if (written > due) {
      return wrong_because(
          fmt::format("the kernel wrote {} elements outside {}", written - due, output.operand));
    }
    if (written < due && finding.passed) {
      return wrong_because(fmt::format("the kernel left {} elements of {} unwritten", due - written,
                                       output.operand));
    }
  }
  return finding;
}

}  // namespace plumbline
