#include "harness/measure/json.h"
#include "harness/report/verify_report.h"

namespace plumbline {
namespace {

ResultJson text_or_null(const std::string& text) {
  return text.empty() ? ResultJson() : ResultJson(text);
}

// A number that is not finite is written as null.
ResultJson check_json(const TensorCheck& check) {
  constexpr std::array<const char*, 4> kBases = {"unchecked", "op", "span", "chained"};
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
      {"basis", kBases[static_cast<size_t>(check.basis)]},
      {"error_over_budget", judged ? ResultJson(check.verdict.error_over_budget) : ResultJson()},
      {"note", text_or_null(check.note)}};
  if (judged && check.wrong()) {
    const WorstElement& worst = check.verdict.worst;
    json["test"] = check.verdict.test;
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
  return json_text({{"plumbline_version", kResultVersion},
                    {"verdict", result.first ? "fail" : "pass"},
                    {"first", result.first ? first_json(*result.first) : ResultJson()},
                    {"model", result.model},
                    {"dump", result.dump},
                    {"dtype", name_of(result.header.dtype)},
                    {"ranks", result.ranks},
                    {"unknown_tensors", result.unknown_tensors},
                    {"chained", json_array(result.chained, chained_json)},
                    {"tensors", json_array(result.checks, check_json)}},
                   1) +
         '\n';
}

std::string diff_json(const DumpDiff& diff) {
  return json_text({{"plumbline_version", kResultVersion},
                    {"verdict", diff.divergence ? "fail" : "pass"},
                    {"first", diff.divergence ? tensor_diff_json(diff.tensors[*diff.divergence])
                                              : ResultJson()},
                    {"only_in_a", diff.only_in_a},
                    {"only_in_b", diff.only_in_b},
                    {"rerouted_tokens", diff.rerouted_tokens},
                    {"tensors", json_array(diff.tensors, tensor_diff_json)}},
                   1) +
         '\n';
}

}  // namespace plumbline
