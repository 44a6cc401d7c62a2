#pragma once

#include <cstdint>
#include <span>

namespace plumbline {

// Applied in transformers' order: the penalty, the temperature, top-k, top-p.
struct Sampling {
  double repetition_penalty = 1;
  double temperature = 0;  // 0 is greedy
  int64_t top_k = 0;       // 0 keeps all; ties with the k-th stay
  double top_p = 1;
  uint64_t seed = 1;

  bool greedy() const { return temperature == 0; }
};

// Which choice of a run this is. With the seed it fixes the random numbers, so a token does not
// depend on how many choices came before it, and a drafter can use the very same numbers.
struct Draw {
  int64_t sequence = 0;
  int64_t index = 0;  // among the new tokens
};

// The next token after `history`. Overwrites the logits. Throws std::runtime_error if one is NaN or
// +infinity, or if none is finite.
int32_t choose_token(std::span<double> logits, std::span<const int32_t> history,
                     const Sampling& sampling, const Draw& draw);

}  // namespace plumbline
