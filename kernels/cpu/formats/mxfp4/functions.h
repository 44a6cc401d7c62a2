#pragma once

#include "kernels/api/formats/mxfp4.h"
#include "kernels/cpu/tensor_access.h"

namespace plumbline::cpu {

// MXFP4 is decoded a group at a time, as many values as a vector has half bytes.
constexpr int64_t mxfp4_group(int64_t lanes) { return 8 * lanes; }

// The channel of a group that is decoded to `place`, among fp32 values or among bf16 pairs.
constexpr int64_t mxfp4_channel(int64_t place, int64_t lanes, bool pairs) {
  const int64_t vector = place / (2 * lanes);
  const int64_t lane = (pairs ? place / 2 : place) % lanes;
  const int64_t half = (pairs ? place : place / lanes) % 2;
  const int64_t byte = vector % 2 * 8 + lane % 4 * 2 + half;
  return lane / 4 * kMxfp4BlockValues + 2 * byte + vector / 2;
}

// Puts a row of inputs in the order that MXFP4 weights are decoded in, padded to whole groups.
template <class Element>
void reorder_groups(const std::byte* row, int64_t width, int64_t lanes, bool pairs, std::byte* to) {
  const int64_t group = mxfp4_group(lanes);
  for (int64_t place = 0; place < group; ++place) {
    const int64_t channel = mxfp4_channel(place, lanes, pairs);
    for (int64_t first = 0; first < width; first += group) {
      const Element value = first + channel < width
                                ? read_as<Element>(row + (first + channel) * sizeof(Element))
                                : Element{0};
      std::memcpy(to + (first + place) * sizeof value, &value, sizeof value);
    }
  }
}

struct Mxfp4Rows {
  Rows blocks, scales;
  int64_t width;  // in values
};

// Both work on whole groups, padded with zeros, in the order of `mxfp4_channel`.
struct Mxfp4Functions {
  // Into fp32 cells, or into pairs.
  std::array<void (*)(const Mxfp4Rows&, float* out, int64_t stride), 2> pack_rows;
  // out[query * kPassSlots + row], for queries that lie end to end, as fp32 or as pairs.
  std::array<void (*)(const Mxfp4Rows&, const float* queries, int64_t count, float* out), 2> dot;
};

}  // namespace plumbline::cpu
