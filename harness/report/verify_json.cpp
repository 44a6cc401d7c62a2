#include <fmt/ranges.h>

#include "harness/report/verify_report.h"
#include "harness/sweep/json.h"

namespace plumbline {
namespace {

ResultJson text_or_null(const std::string& text) {
  return text.empty() ? ResultJson() : ResultJson(text);
}

// A number that is not finite is written as null.
ResultJson check_json(const TensorCheck& check) {
  const bool judged = check.basis != Basis::unchecked && !check.errored;
  ResultJson json = {
      {"step", check.step},
      {"tensor", check.tensor},
      {"side", check.backend.empty() ? "dump" : "backend"},
      {"backend", text_or_null(check.backend)},
      {"status", check.errored   ? "errored"
                 : !judged       ? "unchecked"
                 : check.wrong() ? "wrong"
                                 : "passed"},
      {"basis", kBasisNames[static_cast<size_t>(check.basis)]},
      {"error_over_budget", judged ? ResultJson(check.verdict.error_over_budget) : ResultJson()},
      {"note", text_or_null(check.note)},
      {"layer", check.layer == kNoLayer ? ResultJson() : ResultJson(check.layer)},
      {"gradient", check.backward}};
  if (!check.row.empty()) json["row"] = check.row;
  if (!check.rounding.empty()) json["rounding"] = check.rounding;
  if (judged && check.wrong()) {
    const WorstElement& worst = check.verdict.worst;
    json["test"] = check.verdict.test;
    json["non_finite"] = check.verdict.non_finite;
    json["worst"] = {{"token", worst.token},       {"head", worst.head},
                     {"channel", worst.channel},   {"actual", worst.actual},
                     {"expected", worst.expected}, {"allowed", worst.allowed}};
  }
  return json;
}

ResultJson first_json(const FirstWrong& first) {
  ResultJson json = check_json(first.check);
  json["causes"] = first.diagnosis.cause_names();
  json["diagnosis"] = first.diagnosis.summary();
  json["undeclared_rounding"] = first.diagnosis.undeclared_rounding;
  json["pattern"] = text_or_null(first.diagnosis.pattern);
  json["may_also_lie_in"] = text_or_null(first.also);
  json["step_tokens"] = first.tokens;
  json["cause_details"] = ResultJson::array();
  for (const Cause& cause : first.diagnosis.causes) json["cause_details"].push_back(cause.detail);
  const ErrorPicture& picture = first.diagnosis.picture;
  // As one string, since a line for each cell would be most of the file.
  json["picture"] = {{"tokens", picture.tokens},
                     {"channels", picture.channels},
                     {"heads", picture.heads},
                     {"columns", picture.columns},
                     {"cells", fmt::format("{}", fmt::join(picture.cells, " "))}};
  return json;
}

ResultJson logits_json(const LogitAgreement& logits) {
  if (logits.tokens == 0) return nullptr;
  const auto tokens = static_cast<double>(logits.tokens);
  return {{"tokens", logits.tokens},
          {"kl_mean", logits.kl_sum / tokens},
          {"kl_max", logits.kl_max},
          {"top1_agreement", static_cast<double>(logits.same_top) / tokens}};
}

ResultJson chained_json(const ChainedRun& run) {
  ResultJson drifts = ResultJson::array();
  for (const Drift& drift : run.drift) {
    drifts.push_back({{"tensor", drift.tensor},
                      {"backend", drift.backend},
                      {"emulated", drift.emulated},
                      {"dump", drift.dump ? ResultJson(*drift.dump) : ResultJson()}});
  }
  return {{"backend", run.backend},
          {"cache", run.cache},
          {"drift", drifts},
          {"logits", logits_json(run.backend_logits)},
          {"dump_logits", logits_json(run.dump_logits)}};
}

ResultJson tensor_diff_json(const TensorDiff& tensor) {
  return {{"step", tensor.step},       {"tensor", tensor.tensor}, {"relative_l2", tensor.relative},
          {"max_abs", tensor.largest}, {"token", tensor.token},   {"channel", tensor.channel}};
}

template <class T>
ResultJson json_array(const std::vector<T>& items, ResultJson (*item_json)(const T&)) {
  ResultJson array = ResultJson::array();
  for (const T& item : items) array.push_back(item_json(item));
  return array;
}

}  // namespace

std::string verify_json(const VerifyResult& result) {
  const TensorTally tally = result.tally();
  std::vector<int64_t> step_tokens;
  step_tokens.reserve(result.header.steps.size());
  for (const DumpStep& step : result.header.steps) step_tokens.push_back(step.tokens);
  return json_text({{"plumbline_version", kResultVersion},
                    {"verdict", verdict_word(result.first.has_value(), result.shortfall)},
                    {"not_judged", text_or_null(result.shortfall.value_or(""))},
                    {"coverage",
                     {{"judged", tally.judged},
                      {"unchecked", tally.unchecked},
                      {"share", tally.share()}}},
                    {"first", result.first ? first_json(*result.first) : ResultJson()},
                    {"model", result.model},
                    {"dump", result.dump},
                    {"dtype", name_of(result.header.dtype)},
                    {"producer", text_or_null(result.header.producer)},
                    {"batch", result.header.batch},
                    {"step_tokens", step_tokens},
                    {"ranks", result.ranks},
                    {"notes", result.notes},
                    {"unused_weights", result.unused_weights},
                    {"unknown_tensors", result.unknown_tensors},
                    {"chained", json_array(result.chained, chained_json)},
                    {"tensors", json_array(result.checks, check_json)}},
                   1) +
         '\n';
}

std::string diff_json(const DumpDiff& diff) {
  return json_text({{"plumbline_version", kResultVersion},
                    {"verdict", verdict_word(diff.divergence.has_value(), diff.shortfall)},
                    {"not_judged", text_or_null(diff.shortfall.value_or(""))},
                    {"ceiling", diff.ceiling},
                    {"first", diff.divergence ? tensor_diff_json(diff.tensors[*diff.divergence])
                                              : ResultJson()},
                    {"only_in_a", diff.only_in_a},
                    {"only_in_b", diff.only_in_b},
                    {"steps_only_in_a", diff.steps_only_in_a},
                    {"steps_only_in_b", diff.steps_only_in_b},
                    {"rerouted_tokens", diff.rerouted_tokens},
                    {"tensors", json_array(diff.tensors, tensor_diff_json)}},
                   1) +
         '\n';
}

}  // namespace plumbline
