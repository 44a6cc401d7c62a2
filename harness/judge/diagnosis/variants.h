#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <string_view>

#include "harness/judge/diagnosis/suspect.h"
#include "reference/storage.h"

// What the files of causes share.
namespace plumbline {

// Replaces an input that has rows for each token by a copy in which `change` has edited those of
// the edit's tokens.
void rewrite_token_rows(Edit& edit, std::string_view input,
                        const std::function<void(reference::Matrix& rows)>& change);
// The edit's tokens of such an input.
reference::Matrix token_rows(const Edit& edit, std::string_view input);
// Replaces a small operand by a copy in which `change` has edited all rows.
void rewrite_operand(Edit& edit, std::string_view input,
                     const std::function<void(reference::Matrix& rows)>& change);

Mutation with_zeros_for(std::string_view input);
Mutation without(std::vector<std::string_view> operands);
// For Suspect::fit: sets a scalar to its parameter.
std::function<void(Edit&, double)> setting(std::string_view scalar);
Mutation with_scalar(std::string_view scalar, double value);

// Fits a factor on one operand that the op adds.
void try_term_factor(Suspect& suspect, std::string_view input, const std::string& term);
// Fits how many of the last channels of `input` the op's sum leaves out.
void try_sum_cut_short(Suspect& suspect, std::string_view input, const std::string& sum);

// "left out", "counted twice", "times 0.3"
std::string times_text(double factor);

// For operands that are stacks along their first axis: the slices that the edit's tokens read.
using SlicesInUse = std::set<int64_t> (*)(const Edit& edit);
// Replaces each of the operands by a copy that fill(from, to) writes, a slice at a time. Slices
// that are not in use stay zeros, which take no memory.
Mutation rewriting_slices(SlicesInUse in_use, std::vector<std::string_view> operands,
                          std::function<void(const TensorView&, const TensorView&)> fill);

// For backward ops, whose results depend on all rows of an input.

// Replaces an input by a copy in which `change` has edited each row.
void rewrite_input(Edit& edit, std::string_view input,
                   const std::function<void(int64_t row, reference::Matrix& values)>& change);
Mutation with_scaled(std::string_view input, double factor);
void gradient_scale(Suspect& suspect, const std::vector<std::string_view>& incoming);
// For the gradient of a weight, which sums over the tokens.
void last_tokens_dropped(Suspect& suspect, const TensorView& dout);

}  // namespace plumbline
