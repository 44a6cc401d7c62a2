#pragma once

#include "kernels/cpu/simd/target.h"

namespace plumbline::cpu {

// The int8 passes take this many channels at a time, so a block must be a multiple of it.
inline constexpr int64_t kCodeUnit = 32;
// A multiple of every target's chunk, and few enough that 32-bit sums of products cannot overflow.
inline constexpr int64_t kMaxCodeSlots = 480;
// The most slots by which a prefetch runs ahead in a table, which must reach that far.
inline constexpr int64_t kMaxLead = 64;

// What an int8 pass needs besides its RowPass, whose rows must be in a table.
struct PassScales {
  const std::byte* const* rows;   // by slot too
  const std::byte* const* later;  // those of the pass that follows, to prefetch
  int64_t blocks;
  float* scratch;  // of code_scratch_floats()
};

constexpr int64_t code_scratch_floats(int64_t queries, int64_t width, int64_t blocks) {
  return queries * width + (blocks + 1) * 160;  // the cells, scales and factor of a block, or steps
}

struct AttentionFunctions {
  // scores = softcap(scale * scores) + mask, on whole vectors. The mask may be null.
  void (*adjust_scores)(float* scores, int64_t count, float scale, float softcap,
                        const float* mask);
  // As DTypeFunctions' passes, on whole chunks in their natural order.
  void (*dot_fp8)(const RowPass&);
  void (*weigh_fp8)(const RowPass&);
  // The same in 16-bit fixed point, with the scales applied. `weigh_int8` overwrites the sums, and
  // reads weights up to a whole chunk of slots.
  void (*dot_int8)(const RowPass&, const PassScales&);
  void (*weigh_int8)(const RowPass&, const PassScales&);
};

}  // namespace plumbline::cpu
