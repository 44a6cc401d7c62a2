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

// The causes that no module has as its own.
inline constexpr auto kGeneralCauses = std::to_array<CauseName>({
    {"output_factor", "The right output times one factor, which may be 0"},
    {"head_factor", "A factor on each head"},
    {"row_factor", "A factor on each token or row"},
    {"channel_factor", "A factor on each channel"},
    {"non_finite", "NaN or infinity from finite inputs"},
    {"term_factor", "One term left out, repeated or scaled"},
    {"sum_cut_short", "A sum without its last terms"},
    {"ops_swapped", "Two steps, or two neighbouring ops, in the other order"},
    {"gradient_scale", "A factor on the gradient, such as a loss scale"},
    {"decoding_table", "Quantised codes decoded to other values"},
    {"wrong_input", "Another tensor in place of an input"},
    {"wrong_weight", "Another weight of that shape, or another layer's settings"},
});

// Where the output is wrong, and what tries variants on it.
struct MappedExhibit {
  ErrorMap map;
  std::unique_ptr<Exhibit> exhibit;
};

MappedExhibit exhibit_of_values(const WrongOutput& wrong);

}  // namespace plumbline
