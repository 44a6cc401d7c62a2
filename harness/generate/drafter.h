#pragma once

#include <cstdint>
#include <memory>

#include "harness/generate/decoder.h"

namespace plumbline {

// Guesses the target's next tokens. A wrong guess costs time, and changes no token.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // While the sequences hold just their prompts.
  virtual void prefill() {}
  // Appends the drafts to each sequence, whose newest token the target has chosen but not yet run.
  virtual void draft() = 0;
  virtual int64_t cache_bytes() const { return 0; }
};

// Any causal LM with the target's vocabulary. It keeps a KV cache of its own.
std::unique_ptr<Drafter> make_causal_drafter(LoadedModel& model, Sequences& sequences,
                                             const DecoderLimits& limits);

}  // namespace plumbline
