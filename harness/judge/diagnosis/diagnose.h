#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "harness/judge/diagnosis/inquiry.h"
#include "harness/judge/diagnosis/suspect.h"
#include "reference/expected.h"

namespace plumbline {

struct MappedExhibit;

// The rows that `expected` describes, as they were produced.
using RowReader = std::function<reference::Matrix(const reference::Expected& expected)>;
// Of an operand, or of a tensor that has all heads of a token in one row.
RowReader reader_of(const TensorView& produced, bool by_token = false);

struct WrongOutput {
  OpContext context;
  std::string_view operand;
  reference::Request request;  // that it was judged under
  int64_t sequences = 1;       // that the op's tokens belong to
  bool non_finite = false;
  RowReader actual;
  std::shared_ptr<void> owner;  // of the tensors above, unless the caller holds them
};

// Tries the known wrong variants of the op, and the general shapes of error, on the same inputs.
Diagnosis diagnose(const WrongOutput& wrong, const std::vector<Witness>& witnesses = {});

// The same search, on any exhibit.
Diagnosis diagnose(const MappedExhibit& mapped, bool non_finite,
                   const std::vector<Witness>& witnesses);

// For a witness. Leaves out what is not finite, which says nothing about a cause.
Exhibits exhibits_of(const std::vector<WrongOutput>& outputs);

// Of the context's op, whose outputs `result` holds.
std::vector<WrongOutput> wrong_outputs(const OpContext& context, const Op& result,
                                       const reference::Request& request);
// The outputs in `result` that are wrong besides this one.
Witness other_outputs(const WrongOutput& wrong, const Op& result);

Cause non_finite_cause();

}  // namespace plumbline
