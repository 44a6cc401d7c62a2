#include "harness/generate/sequences.h"

#include <algorithm>

#include "harness/graph/weights.h"
#include "reference/storage.h"

namespace plumbline {

std::vector<TensorView> embedding_inputs(const TensorView& rows, std::span<const int64_t> sources,
                                         HostTensors& storage) {
  const TensorView has_id = storage.allocate(DType::boolean, {std::ssize(sources)});
  std::ranges::transform(sources, has_id.as<uint8_t>(), [](int64_t row) { return row < 0; });
  return {has_id, gather_rows(rows, sources, storage)};
}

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

void Sequences::start_after_prompts(int32_t token) {
  prefix_ = prompt_slots_++;
  for (Tokens& row : rows_) row.push_back(token);
}

void Sequences::give(GivenRows given) {
  given_ = std::move(given);
  int64_t next = 0;
  for (int64_t b = 0; b < batch(); ++b) {
    for (int64_t slot = 0; slot < prompt_slots_; ++slot)
      given_rows_.push_back(slot >= starts_[b] && at(b, slot) == given_.token ? next++ : -1);
  }
}

int64_t Sequences::given_row(int64_t sequence, int64_t slot) const {
  const bool may_have_one = !given_rows_.empty() && slot >= 0 && slot < prompt_slots_;
  return may_have_one ? given_rows_[sequence * prompt_slots_ + slot] : -1;
}

int64_t Sequences::end_of_step(int64_t first, int64_t chunk) const {
  const auto cuts_a_block = [&](int64_t end) {
    for (int64_t b = 0; given_.blocks && b < batch(); ++b) {
      if (given_row(b, end - 1) >= 0 && given_row(b, end) >= 0) return true;
    }
    return false;
  };
  int64_t end = std::min(first + chunk, slots());
  while (cuts_a_block(end)) ++end;
  return end;
}

int32_t Sequences::position(int64_t sequence, int64_t slot) const {
  return static_cast<int32_t>(
      std::max<int64_t>(slot - std::max<int64_t>(starts_[sequence], prefix_), 0));
}

void Sequences::resize(int64_t slots) {
  for (Tokens& row : rows_) row.resize(slots);
}

int32_t Sequences::choose(int64_t sequence, int64_t slot, std::span<double> logits) const {
  const auto history =
      std::span(rows_[sequence]).first(slot).subspan(std::max<int64_t>(starts_[sequence], prefix_));
  return choose_token(logits, history, sampling_, {sequence, slot - prompt_slots_});
}

int32_t Sequences::choose(int64_t sequence, int64_t slot, const TensorView& logits, int64_t row) {
  widened_.resize(logits.width());
  reference::load_row(logits, row, widened_.data());
  return choose(sequence, slot, widened_);
}

}  // namespace plumbline
