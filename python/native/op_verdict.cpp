// A built-in op's budget on the user's own tensors, and on those of the self-test.

#include <fmt/format.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "harness/base/rounding_names.h"
#include "harness/formats/format_module.h"
#include "harness/judge/oracle.h"
#include "harness/trial/selftest/selftest.h"
#include "harness/trial/selftest/specimen.h"
#include "python/native/bindings.h"
#include "python/native/python_backend.h"

namespace nb = nanobind;

namespace plumbline {
namespace {

// Of a host tensor: its address, dtype, shape and strides.
using TensorFacts = std::tuple<uintptr_t, std::string, std::vector<int64_t>, std::vector<int64_t>>;

TensorView view_from(const std::string& name, const TensorFacts& facts) {
  const auto& [address, dtype, shape, strides] = facts;
  if (shape.empty() || shape.size() > TensorView::kMaxRank || std::ranges::count(shape, 0) > 0)
    throw InputError(name + " must have one to four axes, none of them empty");
  // NOLINTNEXTLINE(performance-no-int-to-ptr): torch's address of it
  TensorView view{.data = reinterpret_cast<void*>(address), .rank = static_cast<int>(shape.size())};
  while (name_of(view.dtype) != dtype) {
    if (view.dtype == DType::f8)
      throw InputError(fmt::format("no built-in op takes {} as {}", name, dtype));
    view.dtype = static_cast<DType>(static_cast<int>(view.dtype) + 1);
  }
  std::ranges::copy(shape, view.shape.begin());
  std::ranges::copy(strides, view.strides.begin());
  return view;
}

nb::dict spelled(const Finding& finding) {
  nb::dict dict;
  dict["passed"] = finding.passed;
  dict["blunt"] = finding.blunt;
  dict["error_over_budget"] = finding.error_over_budget;
  dict["reason"] = finding.reason;
  dict["causes"] = finding.causes;
  dict["rows"] = finding.coverage.rows;
  dict["judged_rows"] = finding.coverage.judged;
  return dict;
}

// The tensors include the outputs. All names are the op's own.
nb::dict judge_op(const std::string& name, const std::map<std::string, TensorFacts>& tensors,
                  const nb::dict& scalars, const std::string& rounding) {
  const std::vector<Op> ops = blank_ops();
  Op op = *std::ranges::find(ops, name, [](const Op& each) { return name_of(each); });
  for (const auto& [field, facts] : tensors) operand(op, field) = view_from(field, facts);
  for_each_scalar(op, [&]<class Scalar>(std::string_view field, Scalar& value) {
    if (!scalars.contains(nb::cast(field))) return;
    const nb::handle given = scalars[nb::cast(field)];
    if constexpr (std::is_same_v<Scalar, Activation>) {
      const std::vector<std::string> known(kActivationNames.begin(), kActivationNames.end());
      const std::string word = nb::str(given).c_str();
      if (std::ranges::count(known, word) == 0) throw InputError(unknown_name(field, word, known));
      value = static_cast<Activation>(std::ranges::find(known, word) - known.begin());
    } else if constexpr (std::is_same_v<Scalar, FormatId>) {
      const std::string word = nb::str(given).c_str();
      if (format_named(word) == nullptr)
        throw InputError(unknown_name(field, word, weights_axis().choices));
      value = format_named(word)->id;
    } else if (double number = 0; nb::try_cast(given, number)) {
      value = static_cast<Scalar>(number);
    } else {
      throw InputError(std::string(field) + " must be a number");
    }
  });
  try {
    validate(op);
  } catch (const std::invalid_argument& error) {
    throw InputError(error.what());
  }
  return spelled(Oracle({op}, 0).judge_outputs(op, {.rounding = parse_rounding(rounding)}));
}

// Calls visit(case, specimen, is honest, rounding, operands with its outputs, finding) for every
// kernel of the op's self-test on each case that wanted(case, specimen) is true of.
void visit_specimens(const std::string& op, const std::string& dtype, uint64_t seed,
                     const nb::callable& wanted, const nb::callable& visit) {
  const DType own = *std::ranges::find(kComputeDTypes, dtype, [](DType d) { return name_of(d); });
  for (const WorkloadSpec& spec : workload_specs()) {
    if (spec.specimens == nullptr || name_of(layout_of(resolve({.workload = spec.name}))) != op)
      continue;
    const SpecimenSet set = spec.specimens();
    for (const Case& c : selftest_cases(spec, set, own)) {
      Oracle oracle(c, seed);
      for (const auto* kernels : {&set.honest, &set.bugs}) {
        for (const Specimen& specimen : *kernels) {
          const std::string name = spec.name + " " + specimen.name;
          if (!nb::cast<bool>(wanted(c.name(), name))) continue;
          const auto backend = specimen_backend(specimen);
          StagedOp staged(*backend, oracle.op());
          staged.run();
          const Problem result = staged.download(oracle.op()).problem;
          const Finding finding =
              oracle.judge_outputs(result.op, staged.kernel().info(), Effort::verdict);
          visit(c.name(), name, kernels == &set.honest, rounding_text(specimen.rounding),
                torch_operands(result.op, false), spelled(finding));
        }
      }
    }
  }
}

}  // namespace

void bind_op_verdict(nb::module_& module) {
  module.def("judge_op", judge_op);
  module.def("visit_specimens", visit_specimens);
}

}  // namespace plumbline
