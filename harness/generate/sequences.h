#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "harness/cases/problem.h"
#include "harness/generate/sampling.h"

namespace plumbline {

using Tokens = std::vector<int32_t>;

// In a prompt, it stands for a row that is given as an embedding.
inline constexpr int32_t kNoToken = -1;

// Rows that the model takes in place of one token's embedding, wherever the prompts have it.
struct GivenRows {
  int32_t token = kNoToken;
  bool blocks = false;  // those that are neighbours see each other, and so go in one step
  TensorView rows;      // on the host, one sequence after another
  HostTensors storage;
};

// The graph's two inputs for such rows, given each token's row or -1.
std::vector<TensorView> embedding_inputs(const TensorView& rows, std::span<const int64_t> sources,
                                         HostTensors& storage);

// The tokens of a batch by their slot in the KV cache. Prompts are padded on the left, so all
// sequences end in the same slot.
class Sequences {
 public:
  // Each sequence is `system`, then its prompt.
  Sequences(const Tokens& system, const std::vector<Tokens>& prompts,
            const Sampling& sampling = {});

  // The prompts become an encoder's, whose keys fill those slots, and the sequences start anew.
  void start_after_prompts(int32_t token);
  // The rows must be as many as the prompts' tokens for them.
  void give(GivenRows given);

  int64_t batch() const { return std::ssize(rows_); }
  int64_t slots() const { return std::ssize(rows_[0]); }
  int64_t prompt_slots() const { return prompt_slots_; }
  int64_t prefix() const { return prefix_; }
  // Each sequence's first real slot.
  const std::vector<int32_t>& starts() const { return starts_; }

  int32_t& at(int64_t sequence, int64_t slot) { return rows_[sequence][slot]; }
  int32_t at(int64_t sequence, int64_t slot) const { return rows_[sequence][slot]; }
  int32_t position(int64_t sequence, int64_t slot) const;
  const GivenRows& given() const { return given_; }
  // Which of those rows the slot takes, or -1.
  int64_t given_row(int64_t sequence, int64_t slot) const;
  // Where a step of about `chunk` slots ends. It cuts no block in two.
  int64_t end_of_step(int64_t first, int64_t chunk) const;
  // New slots hold token 0.
  void resize(int64_t slots);

  // The token for a slot after the prompt, given the slots before it.
  int32_t choose(int64_t sequence, int64_t slot, std::span<double> logits) const;
  // The same from a row of a host tensor.
  int32_t choose(int64_t sequence, int64_t slot, const TensorView& logits, int64_t row);

 private:
  Sampling sampling_;
  int64_t prompt_slots_ = 0;
  int64_t prefix_ = 0;
  std::vector<Tokens> rows_;
  GivenRows given_;
  std::vector<int64_t> given_rows_;  // [batch, prompt slots]
  std::vector<int32_t> starts_;
  std::vector<double> widened_;
};

// "1,2,3", "1 2 3" or "[1, 2, 3]"; or "@FILE" for a file that holds such a list. Throws InputError
// that names the flag, or the file.
Tokens parse_token_list(const std::string& flag, const std::string& typed);

}  // namespace plumbline
