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

// Decode on bf16 pairs takes a block of keys at a time, and queries in whole bundles. A vector of
// scores has four neighbouring keys for each query of a bundle.
inline constexpr int64_t kPairKeyStep = 8;
inline constexpr int64_t kMostPairKeys = 64;

// Codes are taken this many channels at a time, and a row has at most so many scales.
inline constexpr int64_t kPairCodeUnit = 64;
inline constexpr int64_t kMostPairScales = 8;

// Rows to prefetch, four at a time, in equal shares over the steps of some work.
class LaterRows {
 public:
  LaterRows() = default;
  LaterRows(const std::byte* const* rows, int64_t count, int64_t bytes)
      : next_(rows), fours_(count / 4), bytes_(bytes) {}

  void spread_over(int64_t steps) { steps_ = steps, owed_ = steps - 1; }
  void step() {
    for (owed_ += fours_; owed_ >= steps_; owed_ -= steps_, next_ += 4) {
      if (next_[3] - next_[0] == 3 * bytes_ && bytes_ % kCacheLine == 0) {
        for (const std::byte* at = *next_; at < *next_ + 4 * bytes_; at += 4 * kCacheLine) {
#pragma GCC unroll 4
          for (int i = 0; i < 4; ++i) prefetch(at, i * kCacheLine);
        }
        continue;
      }
      for (int i = 0; i < 4; ++i) {
        for (int64_t line = 0; line < bytes_; line += kCacheLine) prefetch(next_[i], line);
      }
    }
  }

 private:
  const std::byte* const* next_ = nullptr;
  int64_t fours_ = 0, bytes_ = 0;
  int64_t steps_ = 1, owed_ = 0;
};

struct PairBlock {
  const std::byte* const* rows;
  int64_t keys;  // a multiple of kPairKeyStep
  int64_t width;
  int64_t bundles;
  float* scores;  // [bundle][kMostPairKeys / 4] vectors
  LaterRows later;
  // Of codes: [keys][blocks], with a vector's room after them, and room for the keys as bf16.
  const float* scales = nullptr;
  int64_t blocks = 0;
  float* staged = nullptr;
};

// What a split has gathered so far.
struct PairSums {
  float* values;  // as RowPass::chunks, in the order of zip_shorts
  float* max;     // a vector for each bundle, with a query's four lanes equal
  float* total;   // the same, with a share in each lane
  float scale;    // to base-2 logits
};

struct PairPasses {
  // The queries lie as [bundle][width / 8][query][4 cells].
  void (*score)(const PairBlock&, const float* queries);
  void (*weigh)(const PairBlock&, const PairSums&);
};

// A panel of queries after some of the keys, not yet normalised.
struct PanelResult {
  float *output, *max, *sum;
};

struct AttentionFunctions {
  void (*merge_panels)(const PanelResult& whole, const PanelResult& part, int64_t channels,
                       int64_t vectors, float base2_scale);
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

  // For targets with pairs: over bf16, int8 and fp8.
  std::array<PairPasses, 3> pair_passes;
  // Into bf16, for int8 and fp8 whose blocks are whole chunks.
  std::array<void (*)(const QuantisedRows& from, const Rows& to), 2> dequantise_pairs;
};

}  // namespace plumbline::cpu
