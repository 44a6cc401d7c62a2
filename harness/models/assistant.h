#pragma once

#include <cstdint>
#include <memory>

#include "harness/models/config.h"

namespace plumbline {

class Decoder;
class Drafter;
class Sequences;
struct LoadedModel;
struct VerifyJob;
struct VerifyResult;

// What `generate` and `verify` ask of a model that drafts from its target's cache and hidden state.
class Assistant {
 public:
  virtual ~Assistant() = default;

  // Throws InputError if it was not made for this model.
  virtual void check_target(const ModelConfig& target) const = 0;
  virtual std::unique_ptr<Drafter> drafter(LoadedModel& model, LoadedModel& target,
                                           Decoder& decoder, Sequences& sequences,
                                           int64_t drafts) const = 0;
  // Lays out its dump's steps for the walk, and judges what it computes outside its graph.
  virtual VerifyResult verify(const VerifyJob& job) const = 0;
};

}  // namespace plumbline
