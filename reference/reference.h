#pragma once

#include <cstdint>
#include <vector>

#include "reference/expected.h"

// Each op in naive fp64, with its error budget; docs/verdict.md gives the formulas. The op's
// tensors are in host memory, in any float dtype; its outputs need a shape but no data.
namespace plumbline::reference {

// One Expected for each output that is present.
std::vector<Expected> evaluate(const Op& op, const Request& request);

// N, or B * T.
int64_t token_count(const Op& op);

// For a caller that goes through all tokens in parts. A recurrent op starts each from the first.
int64_t tokens_at_once(const Op& op, int64_t usual);

// Computes every token and stores the results in the op's outputs.
void run(const Op& op);

// What evaluate() starts from, which each op's folder specialises.
template <class Params>
std::vector<Expected> compute(const Params& op, const Request& request);
// The same through the table of ops, for an op that is made of others.
std::vector<Expected> compute_op(const Op& op, const Request& request);

}  // namespace plumbline::reference
