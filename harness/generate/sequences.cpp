#include "harness/generate/sequences.h"

#include <algorithm>

#include "reference/storage.h"

namespace plumbline {

Sequences::Sequences(const Tokens& system, const std::vector<Tokens>& prompts,
                     const Sampling& sampling)
    : sampling_(sampling) {
  const int64_t longest = std::ssize(*std::ranges::max_element(prompts, {}, &Tokens::size));
  prompt_slots_ = std::ssize(system) + longest;
  for (const Tokens& prompt : prompts) {
    starts_.push_back(static_cast<int32_t>(longest - std::ssize(prompt)));
    Tokens& row = rows_.emplace_back(starts_.back());
    row.insert(row.end(), system.begin(), system.end());
    row.insert(row.end(), prompt.begin(), prompt.end());
  }
}

int32_t Sequences::position(int64_t sequence, int64_t slot) const {
  return static_cast<int32_t>(std::max<int64_t>(slot - starts_[sequence], 0));
}

void Sequences::resize(int64_t slots) {
  for (Tokens& row : rows_) row.resize(slots);
}

int32_t Sequences::choose(int64_t sequence, int64_t slot, std::span<double> logits) const {
  const auto history = std::span(rows_[sequence]).first(slot).subspan(starts_[sequence]);
  return choose_token(logits, history, sampling_, {sequence, slot - prompt_slots_});
}

int32_t Sequences::choose(int64_t sequence, int64_t slot, const TensorView& logits, int64_t row) {
  widened_.resize(logits.width());
  reference::load_row(logits, row, widened_.data());
  return choose(sequence, slot, widened_);
}

}  // namespace plumbline
