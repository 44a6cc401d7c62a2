#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "harness/generate/sampling.h"
#include "kernels/api/tensor.h"

namespace plumbline {

using Tokens = std::vector<int32_t>;

// The tokens of a batch by their slot in the KV cache. Prompts are padded on the left, so all
// sequences end in the same slot.
class Sequences {
 public:
  // Each sequence is `system`, then its prompt.
  Sequences(const Tokens& system, const std::vector<Tokens>& prompts,
            const Sampling& sampling = {});

  int64_t batch() const { return std::ssize(rows_); }
  int64_t slots() const { return std::ssize(rows_[0]); }
  int64_t prompt_slots() const { return prompt_slots_; }
  // Each sequence's first real slot.
  const std::vector<int32_t>& starts() const { return starts_; }

  int32_t& at(int64_t sequence, int64_t slot) { return rows_[sequence][slot]; }
  int32_t at(int64_t sequence, int64_t slot) const { return rows_[sequence][slot]; }
  int32_t position(int64_t sequence, int64_t slot) const;
  // New slots hold token 0.
  void resize(int64_t slots);

  // The token for a slot after the prompt, given the slots before it.
  int32_t choose(int64_t sequence, int64_t slot, std::span<double> logits) const;
  // The same from a row of a host tensor.
  int32_t choose(int64_t sequence, int64_t slot, const TensorView& logits, int64_t row);

 private:
  Sampling sampling_;
  int64_t prompt_slots_ = 0;
  std::vector<Tokens> rows_;
  std::vector<int32_t> starts_;
  std::vector<double> widened_;
};

// "1,2,3", "1 2 3" or "[1, 2, 3]"; or "@FILE" for a file that holds such a list. Throws InputError
// that names the flag, or the file.
Tokens parse_token_list(const std::string& flag, const std::string& typed);

}  // namespace plumbline
