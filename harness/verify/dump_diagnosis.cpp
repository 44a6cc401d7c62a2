#include <fmt/format.h>
#include <fmt/ranges.h>

#include "harness/verify/node_verdict.h"
#include "harness/verify/passes.h"
#include "harness/verify/rewirings.h"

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

void advise(const WrongSpan& wrong, const std::vector<Verdict>& verdicts,
            const std::string& on_span, Diagnosis& diagnosis) {
  std::vector advice = {
      on_span, advice_for_precision(diagnosis, wrong.walk.settings().dtype, wrong.recording.storage,
                                    verdicts[wrong.first_wrong_step])};
  if (diagnosis.too_few_elements) advice.emplace_back("record more tokens");
  std::erase(advice, "");
  diagnosis.advice = fmt::format("{}", fmt::join(advice, "; and "));
}

Diagnosis diagnose_exhibit(const WrongSpan& wrong, const SpanExhibit& first,
                           const std::vector<Verdict>& verdicts) {
  std::vector<Witness> witnesses;
  for (const size_t step : later_wrong_steps(verdicts, wrong.first_wrong_step)) {
    witnesses.push_back({[&wrong, step] {
      Exhibits exhibits;
      if (auto exhibit = exhibit_of_span(wrong, step).mapped.exhibit)
        exhibits.push_back(std::move(exhibit));
      return exhibits;
    }});
  }
  return diagnose(first.mapped, first.non_finite, witnesses);
}

}  // namespace

void diagnose_span(const WrongSpan& wrong, const std::vector<Verdict>& verdicts,
                   FirstWrong& first) {
  const Graph& graph = wrong.walk.graph();
  const SpanExhibit span = exhibit_of_span(wrong, wrong.first_wrong_step);
  first.diagnosis = diagnose_exhibit(wrong, span, verdicts);
  advise(wrong, verdicts, advice_for_span(graph, span.nodes), first.diagnosis);
  first.also = fmt::format("any op from {} on, which the dump does not record",
                           graph.output_of(graph.nodes[span.nodes[0]]).name);
}

Diagnosis diagnose_recorded(WrongSpan wrong, const std::vector<Verdict>& verdicts,
                            Rounding fitted) {
  const ReferenceWalk& walk = wrong.walk;
  const size_t step = wrong.first_wrong_step;
  const std::vector<size_t> later = later_wrong_steps(verdicts, step);
  Neighbourhood neighbourhood(wrong.dump, walk, later.empty() ? step : later.back());
  Diagnosis diagnosis = diagnose_node(walk, wrong.index, fitted, step, wrong.recording, verdicts,
                                      neighbourhood.of_recorded(wrong.index));
  if (walk.rebuilt_input(walk.graph().nodes[wrong.index]) && diagnosis.causes.empty() &&
      diagnosis.undeclared_rounding.empty()) {
    wrong.only_sums = true;
    Diagnosis of_sum = diagnose_exhibit(wrong, exhibit_of_span(wrong, step), verdicts);
    if (!of_sum.causes.empty()) {
      diagnosis.causes = std::move(of_sum.causes);
      diagnosis.rivals = std::move(of_sum.rivals);
      diagnosis.too_few_elements = false;
    }
  }
  advise(wrong, verdicts, "", diagnosis);
  return diagnosis;
}

}  // namespace plumbline
