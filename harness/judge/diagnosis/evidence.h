#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "harness/cases/op_module.h"
#include "reference/expected.h"

namespace plumbline {

// An op being turned into a wrong variant of itself, of which only `tokens` will be computed.
struct Edit {
  Op op;
  reference::Indices tokens;
  HostTensors storage;
  int64_t first_slot = 0;  // of the op's tokens in the cache
  size_t node = 0;         // in a walk: where the op stands
  size_t step = 0;

  // The output is then multiplied by `factors`, whose rows and columns repeat to cover it, and
  // `offsets` are added.
  reference::Matrix factors;
  reference::Matrix offsets;

  // What widens the variant's budget.
  bool rounds_before_factors = false;
  Rounding more_rounding = Rounding::none;
  std::vector<std::pair<std::string_view, TensorView>> input_variances;

  std::vector<std::shared_ptr<void>> owners;  // of tensors that are not in `storage`
};

using Mutation = std::function<void(Edit&)>;

// One output of the variant; the first if it has none of that name.
reference::Expected evaluate_edit(const Edit& edit, std::string_view operand,
                                  reference::Request request);

// Some rows of the op's own output.
struct OutputSample {
  reference::Indices tokens;  // of the op
  reference::Expected honest;
  reference::Matrix actual;
  reference::Matrix ulp;        // of each element of `actual`
  reference::Column deviation;  // of an honest element of each row
};

// A wrong output, and how well a variant of the op accounts for it.
class Evidence {
 public:
  virtual ~Evidence() = default;

  // What the variant leaves unexplained, in deviations of an honest result. A row that the variant
  // says nothing about is NaN.
  virtual reference::Matrix residual(const Mutation& mutation) = 0;
  // Up to 1 if the output could be an honest result of the variant.
  virtual double over_budget(const Mutation& mutation) = 0;
  // How many elements' honest errors may move together.
  virtual double dependence() const = 0;
  virtual DType dtype() const = 0;
  // Null if other ops lie between the suspect and what was recorded.
  virtual const OutputSample* sample() const { return nullptr; }

  // The same for the op as it should be.
  const reference::Matrix& honest_residual();
  double honest_over_budget();

 private:
  std::optional<reference::Matrix> honest_residual_;
  std::optional<double> honest_over_budget_;
};

}  // namespace plumbline
