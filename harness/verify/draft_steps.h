#pragma once

#include "harness/graph/executor.h"
#include "harness/verify/timeline.h"
#include "harness/verify/verify.h"

namespace plumbline {

// The dump of a Gemma 4 assistant, seen as the walk sees any other. Its first step holds the
// target's tokens and cache; each later one is a draft, with its input.
class DraftSteps final : public Dump {
 public:
  // Throws InputError if the dump lacks the cache or an input.
  explicit DraftSteps(const VerifyJob& job);

  const DumpHeader& header() const override { return header_; }
  std::vector<double> read(size_t step, const std::string& name, int64_t first,
                           int64_t count) const override {
    return whole_.read(step + 1, name, first, count);
  }

  // Its cache stands still, and it gives the graph's inputs.
  const Timeline& timeline() const { return timeline_; }
  // The header lists only what the graph's nodes make; `read` has the rest too.
  bool records(size_t step, const std::string& name) const {
    return whole_.header().steps[step + 1].tensors.contains(name);
  }

 private:
  const Dump& whole_;
  DumpHeader header_;
  Timeline timeline_;
};

// For the chained pass: the cache that a frozen timeline gives, and the activations of a step.
SavedState frozen_state(const Graph& graph, const Timeline& timeline);
void upload_given(Device& device, const Timeline& timeline, const Timeline::Step& step,
                  const Graph& graph, const Executor& executor);

// Judges the logits of ordered embeddings, which follow the graph's last node.
void judge_ordered_logits(const Checkpoint& assistant, const DraftSteps& dump,
                          VerifyResult& result);

// verify() for an assistant.
VerifyResult verify_drafts(const VerifyJob& job);

}  // namespace plumbline
