#include "harness/verify/oracle.h"

#include <fmt/format.h>

#include <utility>

#include "harness/ops/rope_cases.h"
#include "harness/verify/diagnosis/diagnose.h"
#include "harness/verify/sampling.h"
#include "harness/verify/verdict.h"
#include "reference/reference.h"

namespace plumbline {

namespace {

int64_t sequences_of(const Op& op, const TensorView& output) {
  // A paged cache's first axis counts pages.
  if (const auto* append = std::get_if<CacheAppendParams>(&op)) return append->k.shape[0];
  return output.rank == 4 ? output.shape[0] : 1;
}

}  // namespace

std::optional<RopeSettings> rope_of_case(const Case& c) {
  if (c.workload != RopeParams::kName || c.has_variant("partial")) return std::nullopt;
  return rope_settings_of(c);
}

Finding wrong_because(std::string reason) {
  return {.passed = false, .error_over_budget = reference::kInfinity, .reason = std::move(reason)};
}

Oracle::Oracle(Problem problem, uint64_t seed, std::optional<RopeSettings> rope)
    : problem_(std::move(problem)), rope_(rope), tokens_(sample_tokens(problem_.op, seed)) {}

Oracle::Oracle(const Case& c, uint64_t seed)
    : Oracle(make_problem(c, seed), seed, rope_of_case(c)) {}

const std::vector<reference::Expected>& Oracle::expected(Rounding rounding) {
  if (!expected_.contains(rounding)) {
    expected_[rounding] = reference::evaluate(op(), {dtype_of(op()), rounding, tokens_});
  }
  return expected_[rounding];
}

Finding Oracle::judge_outputs(const Op& result, Rounding rounding, Effort effort) {
  Finding finding;
  for (const reference::Expected& output : expected(rounding)) {
    const TensorView& produced = operand(result, output.operand);
    const Verdict verdict = judge(output, reference::load_rows(produced, output.rows), tokens_);
    finding.error_over_budget = std::max(finding.error_over_budget, verdict.error_over_budget);
    if (verdict.passed()) continue;
    finding.passed = false;
    finding.reason = fmt::format("{}: {}", output.operand, describe(verdict));
    if (effort == Effort::diagnose) {
      const Diagnosis diagnosis = diagnose({.context = {op(), rope_},
                                            .operand = output.operand,
                                            .request = {dtype_of(op()), rounding, tokens_},
                                            .sequences = sequences_of(op(), produced),
                                            .non_finite = verdict.non_finite > 0,
                                            .actual = [&](const reference::Expected& rows) {
                                              return reference::load_rows(produced, rows.rows);
                                            }});
      finding.reason += fmt::format("; {}; {}", diagnosis.summary(), diagnosis.pattern);
      finding.causes = diagnosis.cause_names();
    }
    break;
  }
  return finding;
}

Finding Oracle::judge_run(StagedOp& staged, Effort effort) {
  const StagedOp::Result result = staged.download(op());
  if (const auto input = staged.changed_input(op()))
    return wrong_because("the kernel changed its input " + *input);

  const Rounding rounding = staged.kernel().info().rounding;
  Finding finding = judge_outputs(result.problem.op, rounding, effort);
  for (const reference::Expected& output : expected(rounding)) {
    const int64_t tokens =
        output.own_token_count > 0 ? output.own_token_count : reference::token_count(op());
    const int64_t due = tokens * output.heads * output.value.cols();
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
