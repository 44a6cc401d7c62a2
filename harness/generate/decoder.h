#pragma once

#include <cstdint>
#include <vector>

#include "harness/generate/sequences.h"
#include "harness/generate/stepper.h"

namespace plumbline {

struct DecoderLimits {
  int64_t capacity = 0;  // slots of each sequence
  int64_t chunk = 0;     // the most of them that a prefill step takes
  int64_t drafts = 0;    // the most that are taken on trust and may be rewound
};

// A causal LM and its KV cache, working through a batch's slots. The layers run apart from the
// head, so that only the rows that need logits get them.
class Decoder {
 public:
  // Throws InputError if the cache cannot fit on the device.
  Decoder(LoadedModel& model, const Sequences& sequences, const DecoderLimits& limits);

  const State& cache() const { return *cache_; }
  int64_t length() const { return cache_->length(); }

  // Each compiles now what would otherwise be compiled while the clock runs.
  void prepare_catch_up(int64_t tokens);
  void prepare_step(int64_t tokens, int64_t logits);

  // Runs the next `tokens` slots in one step.
  void step(int64_t tokens);
  // Runs all slots that remain, a chunk at a time.
  void catch_up();
  void restore(const SavedState& state) { cache_->restore(state); }
  // Forgets the slots from `length` on.
  void truncate(int64_t length);

  // On the host until the next call: [B * count, vocab], of the last step's last `count` tokens.
  TensorView logits(int64_t count);
  // Copies to the host the last norm's output for the newest slot, which the last step ran.
  void download_newest_hidden(int64_t sequence, void* host);

 private:
  void download_hidden(int64_t sequence, int64_t first_slot, int64_t count, void* host);

  Device& device_;
  const Sequences& sequences_;
  int64_t chunk_;
  std::unique_ptr<State> cache_;
  Stepper layers_;
  Stepper head_;
  int64_t step_first_slot_ = 0;
  int64_t step_tokens_ = 0;
  std::vector<std::byte> host_;
};

}  // namespace plumbline
