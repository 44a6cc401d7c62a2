#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <string_view>

#include "harness/judge/diagnosis/suspect.h"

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

// Fits a factor on one operand that the op adds.
void try_term_factor(Suspect& suspect, std::string_view input, const std::string& term);
// Fits how many of the last channels of `input` the op's sum leaves out.
void try_sum_cut_short(Suspect& suspect, std::string_view input, const std::string& sum);

// "left out", "counted twice", "times 0.3"
std::string times_text(double factor);

// The weight that query t of sequence b, whose own slot is `own`, gives a slot, in place of the
// causal rule.
using KeyWeight = std::function<double(int64_t b, int64_t t, int64_t own, int64_t slot)>;
void weigh_keys(Edit& edit, const KeyWeight& weight);

// The experts that the edit's tokens take.
std::set<int64_t> chosen_experts(const Edit& edit);
// Replaces each of the operands by a copy that fill(from, to) writes, an expert at a time. Experts
// that the tokens did not choose stay zeros, which take no memory.
Mutation rewriting_experts(std::vector<std::string_view> operands,
                           std::function<void(const TensorView&, const TensorView&)> fill);

}  // namespace plumbline
