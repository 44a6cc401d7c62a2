#include "harness/generate/drafter.h"

namespace plumbline {
namespace {

class CausalDrafter : public Drafter {
 public:
  CausalDrafter(LoadedModel& model, Sequences& sequences, const DecoderLimits& limits)
      : sequences_(sequences), drafts_(limits.drafts), decoder_(model, sequences, limits) {
    decoder_.prepare_catch_up(sequences.slots());
    decoder_.prepare_step(1, 1);
    // It never runs its last draft, so after a round that keeps them all it is two tokens behind.
    decoder_.prepare_catch_up(2);
  }

  void prefill() override { decoder_.catch_up(); }

  void draft() override {
    decoder_.truncate(sequences_.slots() - 1);
    for (int64_t i = 0; i < drafts_; ++i) {
      decoder_.catch_up();
      const TensorView logits = decoder_.logits(1);
      const int64_t slot = sequences_.slots();
      sequences_.resize(slot + 1);
      for (int64_t b = 0; b < sequences_.batch(); ++b)
        sequences_.at(b, slot) = sequences_.choose(b, slot, logits, b);
    }
  }

  int64_t cache_bytes() const override { return decoder_.cache().bytes(); }

 private:
  Sequences& sequences_;
  int64_t drafts_;
  Decoder decoder_;
};

}  // namespace

std::unique_ptr<Drafter> make_causal_drafter(LoadedModel& model, Sequences& sequences,
                                             const DecoderLimits& limits) {
  return std::make_unique<CausalDrafter>(model, sequences, limits);
}

}  // namespace plumbline
