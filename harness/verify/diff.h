#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "harness/io/dump.h"

namespace plumbline {

struct TensorDiff {
  int64_t step = 0;
  std::string tensor;
  double relative = 0;  // the L2 norm of the difference, over the larger of the two tensors'
  double largest = 0;   // of one element
  int64_t token = 0;    // where that is, counting through the step's sequences
  int64_t channel = 0;
};

struct DumpDiff {
  std::vector<TensorDiff> tensors;  // by step, then in the order of execution
  std::vector<std::string> only_in_a;
  std::vector<std::string> only_in_b;
  std::vector<int64_t> steps_only_in_a;
  std::vector<int64_t> steps_only_in_b;
  // The first tensor whose difference is a leap, or is above the ceiling.
  std::optional<size_t> divergence;
  bool leaps = false;  // which of the two
  double ceiling = 0;  // what rounding may grow to, at that tensor or else at the last
  std::optional<std::string> shortfall;  // why the lack of a divergence shows nothing
  int64_t rerouted_tokens = 0;           // sent elsewhere by a near tie, and left out from there on
};

// A leap is a relative difference this many times the coarser dump's roundoff, and this many times
// that of every tensor that it may depend on.
inline constexpr double kDivergenceLeap = 16;

// Throws InputError if the dumps are not of the same tokens and shapes.
DumpDiff diff_dumps(const Dump& a, const Dump& b);

// Whether the reference allows a token's choices in the tensor `name`, given the dump's own logits,
// if it has them. The block that makes the choices defines it.
bool follows_own_logits(const Dump& dump, size_t step, const std::string& name, int64_t token);

}  // namespace plumbline
