#include "harness/verify/dump_diagnosis.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "harness/verify/node_verdict.h"
#include "harness/verify/rewirings.h"
#include "harness/verify/span_exhibit.h"

namespace plumbline {
namespace {

// The tensors inside a span that the dump could hold, or a few that would cut it evenly.
std::string advice_for_span(const Graph& graph, const std::vector<size_t>& nodes) {
  constexpr size_t kMostListed = 4;
  std::vector<std::string> names;
  for (const size_t index : std::span(nodes).first(nodes.size() - 1)) {
    const Value& value = graph.values[graph.nodes[index].output()];
    if (value.recordable) names.push_back(value.name);
  }
  if (names.empty()) return {};
  if (names.size() <= kMostListed) return fmt::format("record {}", fmt::join(names, ", "));
  std::vector<std::string> spread;
  for (size_t i = 1; i < kMostListed; ++i) spread.push_back(names[i * names.size() / kMostListed]);
  return fmt::format("record the {} tensors from {} to {}, or at least {}", names.size(),
                     names.front(), names.back(), fmt::join(spread, ", "));
}

// Where rounding is of the error's own size, it hides the error's shape.
std::string advice_for_precision(const Diagnosis& diagnosis, DType dtype, DType storage,
                                 const Verdict& verdict) {
  constexpr double kClearOfRounding = 10;
  if (!diagnosis.causes.empty() ||
      (verdict.error_over_budget > kClearOfRounding && diagnosis.rivals.empty()))
    return {};
  if (dtype != DType::f32)
    return fmt::format("run the model in fp32, since {} hides much of this error", name_of(dtype));
  if (storage == DType::f64) return {};
  return fmt::format("store the tensors in fp32, since {} hides much of this error",
                     name_of(storage));
}

void advise(Diagnosis& diagnosis, std::vector<std::string> advice) {
  if (diagnosis.too_few_elements) advice.emplace_back("record more tokens");
  std::erase(advice, "");
  diagnosis.advice = fmt::format("{}", fmt::join(advice, "; and "));
}

Diagnosis diagnose_exhibit(const WrongSpan& wrong, const SpanExhibit& first,
                           const std::vector<Verdict>& verdicts) {
  Diagnosis diagnosis{.pattern = first.mapped.map.pattern(), .picture = first.mapped.map.picture()};
  if (first.non_finite) diagnosis.causes = {non_finite_cause()};
  if (!first.mapped.exhibit) return diagnosis;
  std::vector<Witness> witnesses;
  for (const size_t step : later_wrong_steps(verdicts, wrong.first_wrong_step)) {
    witnesses.push_back({[&wrong, step] {
      Exhibits exhibits;
      if (auto exhibit = exhibit_of_span(wrong, step).mapped.exhibit)
        exhibits.push_back(std::move(exhibit));
      return exhibits;
    }});
  }
  inquire(*first.mapped.exhibit, witnesses, diagnosis);
  return diagnosis;
}

}  // namespace

SpanDiagnosis diagnose_span(const Dump& dump, const ReferenceWalk& walk, size_t index, size_t step,
                            const Recording& recording, const std::vector<Verdict>& verdicts) {
  const Graph& graph = walk.graph();
  const WrongSpan wrong{dump, walk, index, recording, step};
  const SpanExhibit first = exhibit_of_span(wrong, step);
  Diagnosis diagnosis = diagnose_exhibit(wrong, first, verdicts);
  advise(diagnosis, {advice_for_span(graph, first.nodes),
                     advice_for_precision(diagnosis, walk.settings().dtype, recording.storage,
                                          verdicts[step])});
  return {std::move(diagnosis), graph.values[graph.nodes[first.nodes[0]].output()].name};
}

Diagnosis diagnose_recorded(const Dump& dump, const ReferenceWalk& walk, size_t index, size_t step,
                            const Recording& recording, const std::vector<Verdict>& verdicts) {
  const std::vector<size_t> later = later_wrong_steps(verdicts, step);
  Neighbourhood neighbourhood(dump, walk, later.empty() ? step : later.back());
  Diagnosis diagnosis = diagnose_node(walk, index, walk.settings().rounding, step, recording,
                                      verdicts, neighbourhood.of_recorded(index));
  const bool reads_rebuilt_sum =
      std::ranges::any_of(walk.graph().nodes[index].inputs, [&](const Binding& input) {
        return walk.holds(input.value) && walk.value(input.value).rounded;
      });
  if (reads_rebuilt_sum && diagnosis.causes.empty() && diagnosis.undeclared_rounding.empty()) {
    const WrongSpan wrong{dump, walk, index, recording, step, true};
    Diagnosis of_sum = diagnose_exhibit(wrong, exhibit_of_span(wrong, step), verdicts);
    if (!of_sum.causes.empty()) {
      diagnosis.causes = std::move(of_sum.causes);
      diagnosis.rivals = std::move(of_sum.rivals);
      diagnosis.too_few_elements = false;
    }
  }
  advise(diagnosis, {advice_for_precision(diagnosis, walk.settings().dtype, recording.storage,
                                          verdicts[step])});
  return diagnosis;
}

}  // namespace plumbline
