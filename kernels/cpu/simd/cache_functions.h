#pragma once

// The part of a Target that serves quantised KV caches.

#include <array>
#include <cstddef>
#include <cstdint>

namespace plumbline::cpu {

struct RowPass;

// The int8 passes take this many channels at a time, so a block must be a multiple of it.
inline constexpr int64_t kCodeUnit = 32;
// A multiple of every target's chunk, and few enough that 32-bit sums of products cannot overflow.
inline constexpr int64_t kMaxCodeSlots = 480;
// The most slots by which a prefetch runs ahead in a table, which must reach that far.
inline constexpr int64_t kMaxLead = 64;
// The fp8 passes read a code as its value over this, which saves a product. NaN reads as 480.
inline constexpr float kFp8Shortfall = 256;

struct QuantisedRow {
  std::byte* codes;
  std::byte* scales;
  int64_t width;
  int64_t blocks;
};

struct HadamardRow {
  const std::byte* in;
  std::byte* out;
  int64_t width;
  int64_t order;  // at least two chunks
  float* values;  // scratch for the row
  bool stream;
};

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

struct CodeFunctions {
  void (*quantise)(const float* values, const QuantisedRow& row);
  void (*dequantise)(const QuantisedRow& row, float* values);
};

struct CacheFunctions {
  std::array<CodeFunctions, 2> by_dtype;  // int8, fp8

  // As DTypeFunctions' passes, on whole chunks in their natural order.
  void (*dot_fp8)(const RowPass&);
  void (*weigh_fp8)(const RowPass&);
  // The same in 16-bit fixed point, with the scales applied. `weigh_int8` overwrites the sums, and
  // reads weights up to a whole chunk of slots.
  void (*dot_int8)(const RowPass&, const PassScales&);
  void (*weigh_int8)(const RowPass&, const PassScales&);

  // Rotates `values` in place, in whole vectors.
  void (*hadamard)(float* values, int64_t width, int64_t order);
  // The same from one row to another, by compute dtype.
  std::array<void (*)(const HadamardRow&), 3> hadamard_row;
};

}  // namespace plumbline::cpu
