#include "harness/judge/diagnosis/diagnose.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "harness/judge/examination.h"
#include "reference/reference.h"

namespace plumbline {
namespace {

MappedExhibit mapped_exhibit(const WrongOutput& wrong) {
  const auto own = module_of(wrong.context.op).exhibit;
  return own != nullptr ? own(wrong) : exhibit_of_values(wrong);
}

std::string either_of(const std::vector<Cause>& causes) {
  constexpr size_t kMostListed = 3;
  std::vector<std::string> texts;
  for (const Cause& cause : causes) {
    if (texts.size() < kMostListed) texts.push_back(cause.detail);
  }
  return fmt::format("{}", fmt::join(texts, ", or "));
}

std::string finding_of(const Diagnosis& diagnosis) {
  const auto& [causes, rivals] = std::tie(diagnosis.causes, diagnosis.rivals);
  if (!causes.empty()) {
    return fmt::format("matches {} [{}]", causes[0].detail, causes[0].name) +
           (rivals.empty() ? "" : fmt::format(" (not ruled out: {})", either_of(rivals)));
  }
  if (!rivals.empty()) return "no cause is singled out; it fits " + either_of(rivals);
  if (!diagnosis.undeclared_rounding.empty())
    return fmt::format("{}: {}", kRoundedMore, fmt::join(diagnosis.undeclared_rounding, ", or "));
  return diagnosis.too_few_elements ? "no known cause fits on enough evidence"
                                    : "no known cause fits";
}

}  // namespace

Cause non_finite_cause() { return {"non_finite", "NaN or infinity from finite inputs"}; }

std::vector<std::string> Diagnosis::cause_names() const {
  std::vector<std::string> names;
  names.reserve(causes.size());
  for (const Cause& cause : causes) names.push_back(cause.name);
  return names;
}

std::string Diagnosis::summary() const {
  return finding_of(*this) + (advice.empty() ? "" : ". Next, " + advice);
}

RowReader reader_of(const TensorView& produced, bool by_token) {
  return [=](const reference::Expected& expected) {
    return reference::load_rows(by_token ? produced.split(1, expected.heads) : produced,
                                expected.rows);
  };
}

Diagnosis diagnose(const WrongOutput& wrong, const std::vector<Witness>& witnesses) {
  const MappedExhibit mapped = mapped_exhibit(wrong);
  return diagnose(mapped, !mapped.exhibit, witnesses);
}

Diagnosis diagnose(const MappedExhibit& mapped, bool non_finite,
                   const std::vector<Witness>& witnesses) {
  Diagnosis diagnosis{.pattern = mapped.map.pattern(), .picture = mapped.map.picture()};
  if (non_finite) diagnosis.causes = {non_finite_cause()};
  if (mapped.exhibit) inquire(*mapped.exhibit, witnesses, diagnosis);
  return diagnosis;
}

Exhibits exhibits_of(const std::vector<WrongOutput>& outputs) {
  Exhibits exhibits;
  for (const WrongOutput& wrong : outputs) {
    if (!wrong.non_finite) exhibits.push_back(mapped_exhibit(wrong).exhibit);
  }
  return exhibits;
}

std::vector<WrongOutput> wrong_outputs(const OpContext& context, const Op& result,
                                       const reference::Request& request) {
  std::vector<WrongOutput> outputs;
  for (const reference::Expected& expected : reference::evaluate(context.op, request)) {
    Examination output(expected.operand, reader_of(operand(result, expected.operand)));
    output.add(expected, request.tokens);
    if (!output.verdict().passed()) outputs.push_back(output.as_wrong(context, request));
  }
  return outputs;
}

Witness other_outputs(const WrongOutput& wrong, const Op& result) {
  return {[wrong, result] {
    int outputs = 0;
    for_each_tensor(result, [&](std::string_view, const TensorView&, Role role) {
      outputs += role == Role::output ? 1 : 0;
    });
    if (outputs == 1) return Exhibits();
    std::vector<WrongOutput> others = wrong_outputs(wrong.context, result, wrong.request);
    std::erase_if(others, [&](const WrongOutput& other) { return other.operand == wrong.operand; });
    return exhibits_of(others);
  }};
}

}  // namespace plumbline
