// The verdict and the diagnosis of a tensor whose budget Python simulates.

#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "harness/judge/diagnosis/diagnosis.h"
#include "python/native/bindings.h"
#include "python/native/simulated_budget.h"

namespace nb = nanobind;

namespace plumbline {
namespace {

using Rows = nb::ndarray<const double, nb::ndim<2>, nb::c_contig>;
using FormatFacts = std::array<double, 3>;  // as reference::Format
using ActualFacts = std::tuple<Rows, FormatFacts, FormatFacts, double>;

const double* data_like(const SimulatedBudget& budget, const Rows& rows) {
  if (rows.size() != budget.value().size()) throw std::invalid_argument("a tensor of another size");
  return rows.data();
}

SimulatedBudget::Actual actual_from(const SimulatedBudget& budget, const ActualFacts& facts) {
  const auto& [rows, compute, storage, scale] = facts;
  return {data_like(budget, rows),
          {{compute[0], compute[1], compute[2]}, {storage[0], storage[1], storage[2]}},
          scale};
}

void bind_budget(nb::module_& module) {
  nb::class_<SimulatedBudget>(module, "SimulatedBudget")
      .def("__init__",
           [](SimulatedBudget* self, const Rows& value) {
             new (self) SimulatedBudget({value.data(), value.size()},
                                        static_cast<int64_t>(value.shape(1)));
           })
      .def("add",
           [](SimulatedBudget& budget, const Rows& member, bool jumps) {
             const double* values = data_like(budget, member);
             jumps ? budget.add_jumping(values) : budget.add(values);
           })
      .def("judge",
           [](const SimulatedBudget& budget, const ActualFacts& actual) {
             const auto [verdict, elements, blunt] = budget.judge(actual_from(budget, actual));
             return std::tuple(verdict, elements, blunt);
           })
      .def("map_errors",
           [](const SimulatedBudget& budget, const ActualFacts& actual, int64_t sequences,
              Diagnosis& diagnosis) {
             const ErrorMap map = budget.map_errors(actual_from(budget, actual), sequences);
             diagnosis.pattern = map.pattern();
             diagnosis.picture = map.picture();
           })
      .def("write",
           [](const SimulatedBudget& budget, const nb::ndarray<double, nb::c_contig>& value,
              const nb::ndarray<double, nb::c_contig>& variance) {
             if (value.size() != budget.value().size() || variance.size() != value.size())
               throw std::invalid_argument("a tensor of another size");
             std::ranges::copy(budget.value(), value.data());
             budget.write_variance(variance.data());
           });
}

using CausePairs = std::vector<std::pair<std::string, std::string>>;

std::vector<Cause> causes_from(const CausePairs& pairs) {
  std::vector<Cause> causes;
  for (const auto& [name, detail] : pairs) causes.push_back({name, detail});
  return causes;
}

}  // namespace

void bind_array_verdict(nb::module_& module) {
  using Worst = std::tuple<int64_t, int64_t, double, double, double>;
  nb::class_<Verdict>(module, "Verdict")
      .def(nb::init<>())
      .def_rw("error_over_budget", &Verdict::error_over_budget)
      .def_rw("test", &Verdict::test)
      .def_rw("elements", &Verdict::elements)
      .def_ro("non_finite", &Verdict::non_finite)
      .def_prop_ro("passed", &Verdict::passed)
      .def_prop_rw(
          "worst",
          [](const Verdict& verdict) {
            const WorstElement& at = verdict.worst;
            return Worst{at.token, at.channel, at.actual, at.expected, at.allowed};
          },
          [](Verdict& verdict, const Worst& worst) {
            const auto [row, channel, actual, expected, allowed] = worst;
            verdict.worst = {row, 0, channel, actual, expected, allowed};
          });
  nb::class_<Diagnosis>(module, "Diagnosis")
      .def("__init__",
           [](Diagnosis* self, const CausePairs& causes, const CausePairs& rivals,
              const std::vector<std::string>& rounding, const std::string& advice) {
             new (self) Diagnosis{.causes = causes_from(causes),
                                  .rivals = causes_from(rivals),
                                  .undeclared_rounding = rounding,
                                  .advice = advice};
           })
      .def_prop_ro("summary", &Diagnosis::summary)
      .def_ro("pattern", &Diagnosis::pattern);
  bind_budget(module);
}

}  // namespace plumbline
