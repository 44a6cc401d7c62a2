#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "harness/verify/verify.h"

namespace plumbline {
namespace {

std::string advice_on_spans(const VerifyResult& result) {
  constexpr size_t kMostListed = 3;
  const auto is_span = [](const TensorCheck& check) {
    return check.backend.empty() && check.basis == Basis::span;
  };
  const auto first = std::ranges::find_if(result.checks, is_span);
  if (first == result.checks.end()) return {};
  // Those in the first span stand for the rest.
  std::vector<std::string> lacking;
  for (const TensorCheck& check : std::span(result.checks.begin(), first)) {
    if (!check.backend.empty() || check.step != first->step) continue;
    if (check.basis == Basis::unchecked) lacking.push_back(check.tensor);
  }
  std::vector<std::string> listed;
  const size_t count = std::min(lacking.size(), kMostListed);
  for (size_t i = 1; i <= count; ++i) listed.push_back(lacking[i * lacking.size() / (count + 1)]);
  const auto spans = std::ranges::count_if(result.checks, is_span);
  const bool narrow = result.header.dtype != DType::f32;
  return fmt::format(
      "{} tensor{} could only be judged across several ops, which is a much weaker test{}. Record "
      "more tensors{}{}.",
      spans, spans == 1 ? "" : "s", narrow ? ": in 16 bits it can miss an error of 5%" : "",
      listed.empty() ? "" : fmt::format(", such as {}", fmt::join(listed, " and ")),
      narrow ? ", or run the model in fp32" : "");
}

std::string advice_on_storage(const DumpHeader& header) {
  for (const DumpStep& step : header.steps) {
    for (const auto& [name, tensor] : step.tensors) {
      if (size_of(tensor.storage) != 2 || !is_float(tensor.storage) ||
          tensor.storage == header.dtype)
        continue;
      return fmt::format(
          "The model ran in {}, but {} is stored in {}, whose rounding can hide an error. Store "
          "the "
          "tensors in fp32.",
          name_of(header.dtype), name, name_of(tensor.storage));
    }
  }
  return {};
}

}  // namespace

std::vector<std::string> recording_advice(const VerifyResult& result) {
  std::vector<std::string> advice = {advice_on_spans(result), advice_on_storage(result.header)};
  std::erase(advice, "");
  return advice;
}

}  // namespace plumbline
