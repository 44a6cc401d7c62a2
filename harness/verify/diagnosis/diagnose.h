#pragma once

#include <functional>
#include <string_view>

#include "harness/verify/diagnosis/diagnosis.h"
#include "harness/verify/diagnosis/suspect.h"
#include "reference/expected.h"

namespace plumbline {

struct WrongOutput {
  OpContext context;
  std::string_view operand;
  reference::Request request;  // that it was judged under
  int64_t sequences = 1;       // that the op's tokens belong to
  bool non_finite = false;
  // The rows that `expected` describes, as they were produced.
  std::function<reference::Matrix(const reference::Expected& expected)> actual;
};

// Tries the known wrong variants of the op on the same inputs.
Diagnosis diagnose(const WrongOutput& wrong);
// The same for a choice of experts, which is not close to one variant and far from another.
Diagnosis diagnose_choices(const WrongOutput& wrong);

Cause non_finite_cause();

}  // namespace plumbline
