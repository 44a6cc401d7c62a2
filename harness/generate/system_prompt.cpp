#include "harness/generate/system_prompt.h"

#include <algorithm>

#include "harness/generate/decoder.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

// Copies the state of one sequence so that it ends where the batch's does.
void place_sequence(const SavedState& own, int64_t sequence, SavedState& batch) {
  std::fill_n(&batch.real[(sequence + 1) * batch.length - own.length], own.length, 1);
  for (const auto& [name, from] : own.tensors) {
    const TensorView to = batch.tensors.at(name).slice(0, sequence, 1);
    reference::convert(from, to.slice(2, to.shape[2] - from.shape[2], from.shape[2]));
  }
}

}  // namespace

CachedPrompt extended(LoadedModel& model, const CachedPrompt& start, const Tokens& more,
                      int64_t chunk) {
  if (more.empty()) return start;
  const Sequences alone(start.tokens, {more});
  Decoder decoder(model, alone, {alone.slots(), std::min(chunk, std::ssize(more))});
  if (!start.tokens.empty()) decoder.restore(start.state);
  decoder.catch_up();
  CachedPrompt whole{start.tokens, decoder.cache().save()};
  whole.tokens.insert(whole.tokens.end(), more.begin(), more.end());
  return whole;
}

SavedState batch_state(LoadedModel& model, const CachedPrompt& system,
                       const std::vector<Tokens>& prompts, int64_t chunk) {
  const int64_t shortest = shortest_prompt(prompts);
  const auto longest = std::ranges::max_element(prompts, {}, &Tokens::size);
  if (std::ssize(*longest) == shortest) return system.state;
  const auto level = [&](const Tokens& prompt) {
    return extended(model, system, {prompt.begin(), prompt.end() - shortest}, chunk).state;
  };

  const int64_t sequences = std::ssize(prompts);
  const SavedState widest = level(*longest);
  SavedState batch{widest.length, std::vector<uint8_t>(sequences * widest.length)};
  for (const auto& [name, tensor] : widest.tensors) {
    batch.tensors[name] = batch.storage.allocate(
        tensor.dtype, {sequences, tensor.shape[1], tensor.shape[2], tensor.shape[3]});
  }
  for (int64_t b = 0; b < sequences; ++b)
    place_sequence(prompts[b] == *longest ? widest : level(prompts[b]), b, batch);
  return batch;
}

int64_t shortest_prompt(const std::vector<Tokens>& prompts) {
  return std::ssize(*std::ranges::min_element(prompts, {}, &Tokens::size));
}

}  // namespace plumbline
