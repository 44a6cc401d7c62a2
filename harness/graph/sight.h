// Which keys a query sees, where that takes a mask that changes from step to step.
#pragma once

#include <compare>
#include <cstdint>
#include <span>

#include "harness/cases/problem.h"

namespace plumbline {

// A step's place in the cache.
struct StepSlots {
  int64_t batch = 1;
  int64_t first = 0, tokens = 0;
  int64_t prefix = 0;               // the slots that an earlier stage filled, which all queries see
  std::span<const uint8_t> real;    // [batch, any number of slots]: 0 for padding
  std::span<const uint8_t> blocks;  // [batch, tokens]: set for the tokens of blocks; may be empty
};

struct Sight {
  int64_t before = INT32_MAX, after = 0;  // how many slots it reaches from its own
  bool blocks = false;                    // a token in a block sees that to its end, too

  auto operator<=>(const Sight&) const = default;  // NOLINT(modernize-use-nullptr)

  // Whether the op alone would see other keys, in a step of a cache with this many slots after its
  // prefix.
  bool needs_mask(int64_t tokens, int64_t slots) const;
  // [batch, tokens, slots]
  TensorView mask(const StepSlots& step, int64_t slots, HostTensors& storage) const;
  // Leaves to the mask what it is to say.
  void make_way(Op& op) const;
};

// A mask of [B, T, S] as [B, H, T, S].
inline TensorView for_all_heads(const TensorView& mask, int64_t heads) {
  return {mask.data,
          mask.dtype,
          4,
          {mask.shape[0], heads, mask.shape[1], mask.shape[2]},
          {mask.strides[0], 0, mask.strides[1], 1}};
}

}  // namespace plumbline
