// Reads what verify_json.cpp writes. The first release's files lack some of the keys.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "harness/base/input_error.h"
#include "harness/io/dtype_spelling.h"
#include "harness/report/verify_report.h"
#include "harness/sweep/json.h"

namespace plumbline {
namespace {

template <class T>
T stored(const ResultJson& json, const char* key, T otherwise = {}) {
  return json.contains(key) && !json[key].is_null() ? json[key].get<T>() : otherwise;
}

// JSON has null for what is not finite.
double stored_number(const ResultJson& json, const char* key) {
  return stored<double>(json, key, NAN);
}

TensorCheck stored_check(const ResultJson& json) {
  const std::string status = json.at("status");
  const auto* const basis = std::ranges::find(kBasisNames, json.at("basis").get<std::string>());
  if (basis == kBasisNames.end()) throw InputError("a tensor's 'basis' is unknown");
  TensorCheck check{.step = json.at("step"),
                    .tensor = json.at("tensor"),
                    .backend = stored<std::string>(json, "backend"),
                    .basis = static_cast<Basis>(basis - kBasisNames.begin()),
                    .errored = status == "errored",
                    .note = stored<std::string>(json, "note"),
                    .row = stored<std::string>(json, "row"),
                    .rounding = stored<std::string>(json, "rounding")};
  const auto path = json.contains("layer") ? std::nullopt : layer_path(check.tensor);
  check.layer = stored(json, "layer", path ? static_cast<int>(path->layer) : kNoLayer);
  check.backward =
      stored(json, "gradient", check.tensor.ends_with(".grad") || check.tensor.ends_with(".dx"));
  Verdict& verdict = check.verdict;
  verdict.error_over_budget =
      stored(json, "error_over_budget", status == "unchecked" ? 0 : HUGE_VAL);
  verdict.test = stored<std::string>(json, "test");
  verdict.non_finite = stored<int64_t>(json, "non_finite");
  if (json.contains("worst")) {
    const ResultJson& worst = json["worst"];
    verdict.worst = {worst.at("token"),
                     worst.at("head"),
                     worst.at("channel"),
                     stored_number(worst, "actual"),
                     stored_number(worst, "expected"),
                     stored_number(worst, "allowed")};
  }
  return check;
}

ErrorPicture stored_picture(const ResultJson& json) {
  constexpr int64_t kMostHeads = 1 << 16;
  ErrorPicture picture{.tokens = json.at("tokens"),
                       .channels = json.at("channels"),
                       .heads = json.at("heads"),
                       .columns = json.at("columns")};
  std::istringstream cells(json.at("cells").get<std::string>());
  for (std::string cell; cells >> cell;)
    picture.cells.push_back(std::strtof(cell.c_str(), nullptr));
  if (picture.cells.empty()) return picture;
  if (picture.columns < 1 || picture.columns > std::ssize(picture.cells) ||
      picture.heads > kMostHeads)
    throw InputError("its 'picture' is damaged");
  picture.rows = std::ssize(picture.cells) / picture.columns;
  return picture;
}

FirstWrong stored_first(const ResultJson& json) {
  FirstWrong first{.check = stored_check(json),
                   .tokens = stored<int64_t>(json, "step_tokens"),
                   .also = stored<std::string>(json, "may_also_lie_in"),
                   .stored_summary = stored<std::string>(json, "diagnosis")};
  const auto details = stored<std::vector<std::string>>(json, "cause_details");
  for (size_t i = 0; i < details.size(); ++i)
    first.diagnosis.causes.push_back({.name = json.at("causes").at(i), .detail = details[i]});
  first.diagnosis.pattern = stored<std::string>(json, "pattern");
  if (json.contains("picture")) first.diagnosis.picture = stored_picture(json["picture"]);
  return first;
}

LogitAgreement stored_logits(const ResultJson& json) {
  if (json.is_null()) return {};
  const int64_t tokens = json.at("tokens");
  const auto count = static_cast<double>(tokens);
  return {tokens, std::llround(stored_number(json, "top1_agreement") * count),
          stored_number(json, "kl_mean") * count, stored_number(json, "kl_max")};
}

ChainedRun stored_chained(const ResultJson& json) {
  ChainedRun run{.backend = json.at("backend"),
                 .backend_logits = stored_logits(json.at("logits")),
                 .dump_logits = stored_logits(json.at("dump_logits")),
                 .cache = stored<std::string>(json, "cache")};
  for (const ResultJson& drift : json.at("drift")) {
    run.drift.push_back(
        {drift.at("tensor"), stored_number(drift, "backend"), stored_number(drift, "emulated")});
    if (!drift.at("dump").is_null()) run.drift.back().dump = drift["dump"].get<double>();
  }
  return run;
}

VerifyResult stored_result(const ResultJson& json) {
  using Texts = std::vector<std::string>;
  if (json.at("plumbline_version") != kResultVersion) {
    throw InputError(fmt::format("it is of version {}, and this release reads version {} only",
                                 json_text(json["plumbline_version"]), kResultVersion));
  }
  VerifyResult result{
      .model = json.at("model"),
      .dump = json.at("dump"),
      .header = {.dtype = dtype_spelled(json.at("dtype").get<std::string>()).value_or(DType::f32),
                 .batch = stored<int64_t>(json, "batch")},
      .unknown_tensors = stored<Texts>(json, "unknown_tensors"),
      .ranks = stored(json, "ranks", 1),
      .notes = stored<Texts>(json, "notes"),
      .unused_weights = stored<Texts>(json, "unused_weights")};
  result.header.producer = stored<std::string>(json, "producer");
  for (const int64_t tokens : stored<std::vector<int64_t>>(json, "step_tokens"))
    result.header.steps.push_back({.tokens = tokens});
  for (const ResultJson& check : json.at("tensors")) result.checks.push_back(stored_check(check));
  for (const ResultJson& run : json.at("chained")) result.chained.push_back(stored_chained(run));
  if (!json.at("first").is_null()) result.first = stored_first(json["first"]);
  if (const auto shortfall = stored<std::string>(json, "not_judged"); !shortfall.empty())
    result.shortfall = shortfall;
  return result;
}

}  // namespace

std::optional<VerifyResult> parse_verify_json(std::string_view text, const std::string& source) {
  if (text.find("\"unknown_tensors\"") == std::string_view::npos) return std::nullopt;
  try {
    const ResultJson json = parse_stored_json(text, "tensors");
    if (!json.contains("unknown_tensors")) return std::nullopt;
    return stored_result(json);
  } catch (const ResultJson::exception& error) {
    throw InputError(
        fmt::format("{}: a result of `verify`, but damaged: {}", source, error.what()));
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", source, error.what()));
  }
}

}  // namespace plumbline
