#pragma once

// The vector code behind the kernels, as a table of functions per instruction set. The kernels
// decide what runs where; these functions do the arithmetic, on one thread, in fp32.
//
// Three layouts recur, with L the number of fp32 lanes:
// - A chunk is 2L neighbouring elements in two vectors, in the order that is cheapest to load
//   (`channel_in_chunk`). A row's last chunk overlaps the one before, so no loop has a tail.
// - A cell is 32 bits: one fp32 value, or two neighbouring bf16 values for `vdpbf16ps`.
// - A panel holds up to kPanelVectors * L rows transposed, as [depth][vectors * L] cells. A row is
//   then a lane, and a softmax needs no sum across lanes.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "kernels/api/op.h"
#include "kernels/cpu/simd/cache_functions.h"
#include "kernels/cpu/simd/gradient_steps.h"

namespace plumbline::cpu {

inline constexpr int64_t kCacheLine = 64;
inline constexpr int64_t kMaxLanes = 16;
inline constexpr int64_t kPanelVectors = 3;
inline constexpr int64_t kMaxPanelRows = kPanelVectors * kMaxLanes;
inline constexpr int64_t kMaxKeyStep = 32;
inline constexpr int64_t kStripCells = 16;
inline constexpr int64_t kBundle = 4;  // queries of a RowPass that share a register tile
inline constexpr int64_t kStreams = 8;
inline constexpr int64_t kPassSlots = 528;

constexpr int64_t ceil_div(int64_t value, int64_t step) { return (value + step - 1) / step; }
constexpr int64_t round_up(int64_t value, int64_t step) { return ceil_div(value, step) * step; }

// bf16 splits into its even and odd channels with one shift and one mask.
constexpr int64_t channel_in_chunk(DType dtype, int64_t lanes, int64_t slot) {
  return dtype == DType::bf16 ? slot % lanes * 2 + slot / lanes : slot;
}

// Where the chunk that would start at `first` really starts.
constexpr int64_t chunk_start(int64_t first, int64_t width, int64_t chunk) {
  return std::min(first, std::max<int64_t>(width - chunk, 0));
}

// Evenly spaced rows of a tensor. The stride counts bytes.
struct Rows {
  std::byte* data = nullptr;
  int64_t stride = 0;
  int64_t count = 0;

  std::byte* operator[](int64_t row) const { return data + row * stride; }
};

// Rows that a later step will read, prefetched a few lines at a time during the present one.
class Lookahead {
 public:
  Lookahead() = default;
  Lookahead(const Rows& rows, int64_t row_bytes, int64_t steps)
      : rows_(rows),
        row_bytes_(row_bytes),
        lines_per_step_(ceil_div(rows.count * ceil_div(row_bytes, kCacheLine), steps)) {}

  void step() {
    for (int64_t left = lines_per_step_; left > 0 && row_ < rows_.count;) {
      const std::byte* row = rows_[row_];
      int64_t offset = offset_;
      for (; left > 0 && offset < row_bytes_; --left, offset += kCacheLine)
        __builtin_prefetch(row + offset, 0, 2);
      const bool finished = offset >= row_bytes_;
      offset_ = finished ? 0 : offset;
      row_ += finished ? 1 : 0;
    }
  }

 private:
  Rows rows_;
  int64_t row_bytes_ = 0;
  int64_t lines_per_step_ = 0;
  int64_t row_ = 0;
  int64_t offset_ = 0;
};

// out[i][lane] = keep[lane] * out[i][lane] + sum over k of left(i, k) * panel[k][lane]
struct PanelProduct {
  const float* left;
  int64_t left_stride;  // between rows, or between strips
  int64_t rows;         // a multiple of tile_rows
  int64_t depth;        // in cells
  const float* panel;
  int64_t vectors;
  float* out;
  const float* keep;           // null to overwrite
  std::span<Lookahead> ahead;  // each takes a step per tile
};

// One step of an online softmax over base-2 logits `scale * score`, a lane per query.
struct PanelSoftmax {
  float* scores;  // [keys][vectors * L]; becomes a panel of probabilities
  int64_t keys;   // even
  int64_t vectors;
  float scale;
  float* max;
  float* sum;
  float* keep;  // receives the factor for what was accumulated before
};

// What differs between products on fp32 cells and on bf16 pairs.
struct CellFunctions {
  int64_t tile_rows;
  int64_t key_step;  // the rows of strips come in multiples of this, itself one of tile_rows

  // [rows.count][stride] cells. Whole vectors are written; past `width` they hold zeros.
  void (*pack_rows)(const Rows& rows, int64_t width, float* out, int64_t stride);
  // [width / kStripCells][stride / kStripCells][kStripCells], a cell running along the rows.
  // Rows from rows.count up to `padded_rows` are zeros.
  void (*pack_strips)(const Rows& rows, int64_t padded_rows, int64_t width, float* out,
                      int64_t stride);
  // The depth is padded with zeros to a multiple of L, and so are missing rows.
  void (*pack_panel)(const std::byte* const* rows, int64_t count, int64_t width, float* panel);
  void (*multiply_rows)(const PanelProduct&);    // left(i, k) as pack_rows wrote it
  void (*multiply_strips)(const PanelProduct&);  // left(i, k) is pack_strips' row k, channel i
  void (*softmax)(const PanelSoftmax&);
};

// A few fp32 queries against many rows that are read once, straight from the tensor. The rows are
// taken kStreams at a time, in the order of their slots.
struct RowPass {
  Rows rows;
  int64_t across, along;  // rows from one stream to the next, and from one step to the next
  int64_t slots;          // at most kPassSlots
  int64_t width;          // at least one chunk
  int64_t queries;
  float* chunks;   // the queries, or the weighted sums: see `chunks_of`
  float* scalars;  // [queries][kPassSlots]: the dot products, or the weights
  int64_t ahead;   // bytes from what is read to what is prefetched
  // For rows that are not evenly spaced: each slot's row, and how many slots on to prefetch.
  const std::byte* const* table = nullptr;
  int64_t lead = 0;

  // Without a table. Slots that have no row of their own repeat one.
  const std::byte* row(uint64_t slot) const {
    return rows[std::min<int64_t>(slot % kStreams * across + slot / kStreams * along,
                                  rows.count - 1)];
  }
};

// Where a query's chunks lie, in floats. The layout is [bundle][chunk][query of the bundle][2L].
struct QueryChunks {
  int64_t offset, stride;
};

constexpr QueryChunks chunks_of(int64_t query, int64_t queries, int64_t width, int64_t chunk) {
  const int64_t first = query - query % kBundle;
  return {first * round_up(width, chunk) + query % kBundle * chunk,
          std::min(kBundle, queries - first) * chunk};
}

// RMSNorm is a pipeline: one loop writes a row and sums the squares of the next, so that reading
// and writing memory never wait for each other. Either row may be absent.
struct NormStep {
  struct Row {
    const std::byte* x = nullptr;
    const std::byte* residual = nullptr;  // if there is one
    std::byte* out = nullptr;             // of `next`: for x + residual
  };
  Row current, next;
  float scale;           // of the current row
  const float* weights;  // from `load_norm_weights`: chunks that do not overlap
  int64_t width;
  bool stream;  // non-temporal stores: the outputs' chunks must be aligned and whole
};

struct HeadRotation {
  Rows in, out;
  int64_t width;
  const float* cos;  // chunk by chunk; see rope.cpp
  const float* sin;
  bool interleaved;
  bool stream;
};

struct RowCombination {
  const std::byte* a;
  const std::byte* b;
  std::byte* out;
  int64_t width;
  bool stream;
};

// out = softcap(a * b * factor)
struct RowScaling {
  RowCombination row;  // b may be null
  bool uniform;        // b is one number
  float factor;
  float softcap;
};

struct DTypeFunctions {
  CellFunctions cells;
  // Row `lane` receives scale[lane] * panel[0 .. width][lane].
  void (*unpack_panel)(const float* panel, const float* scale, int64_t width,
                       std::byte* const* rows, int64_t count);

  // Between a row and its chunks, `stride` floats apart. Overlaps are loaded as zeros.
  void (*load_chunks)(const std::byte* row, int64_t width, float* chunks, int64_t stride);
  void (*store_chunks)(const float* chunks, int64_t width, std::byte* row);
  void (*dot_rows)(const RowPass&);  // writes whole vectors of scalars
  void (*weigh_rows)(const RowPass&);
  void (*narrow)(const float* values, int64_t width, std::byte* row);
  GradientFunctions gradients;

  void (*load_norm_weights)(const std::byte* row, int64_t width, float offset, float* chunks,
                            int64_t padded_width);
  float (*normalise)(const NormStep&);  // returns the next row's sum of squares
  void (*rotate)(const HeadRotation&);
  void (*sum_rows)(Rows rows, int64_t width, std::byte* out, bool stream);
  void (*scale)(const RowScaling&);
  void (*add)(const RowCombination&);
  std::array<void (*)(const RowCombination&), 4> gate;  // by Activation
};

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

struct Mxfp4Rows {
  Rows blocks, scales;
  int64_t width;  // in values
};

// Both work on whole groups, padded with zeros, in the order of `mxfp4_channel`.
struct Mxfp4Functions {
  // Into fp32 cells, or into pairs.
  std::array<void (*)(const Mxfp4Rows&, float* out, int64_t stride), 2> pack_rows;
  // out[query * kPassSlots + row], for fp32 queries that lie end to end.
  void (*dot)(const Mxfp4Rows&, const float* queries, int64_t count, float* out);
};

// Loops that do nothing but use one resource, to measure the roofs with. Sizes are multiples of
// 64 KiB, and addresses of 64 bytes.
struct RoofFunctions {
  float (*read)(const std::byte* data, int64_t bytes, int64_t streams, int64_t prefetch);
  void (*copy)(const std::byte* from, std::byte* to, int64_t bytes, int64_t streams, bool stream);
  // Each returns the FLOPs that it did, and leaves a result in `cells` (kMaxLanes of them).
  double (*multiply_add)(float* cells, int64_t rounds);
  double (*multiply_add_pairs)(float* cells, int64_t rounds);
};

struct Target {
  std::string_view name;
  int64_t lanes;
  bool pairs;  // bf16 products use `pair_cells`

  std::array<DTypeFunctions, 3> by_dtype;
  CellFunctions pair_cells;
  CellFunctions flag_cells;  // pack_rows and pack_panel only: true is 0, false -infinity

  // scores = softcap(scale * scores) + mask, on whole vectors. The mask may be null.
  void (*adjust_scores)(float* scores, int64_t count, float scale, float softcap,
                        const float* mask);
  // Replaces whole vectors of scores by 2^(scale * (score - max)), and reports max and their sum.
  void (*softmax_row)(float* scores, int64_t count, float scale, float* max, float* sum);
  void (*score_gradients)(const ScoreGradients&);
  // amplitude * cos and sin of 2 pi * position * turns[i]
  void (*cos_sin)(const double* turns, int64_t count, double position, double amplitude, float* cos,
                  float* sin);
  void (*finish_streaming)();
  RoofFunctions roofs;
  Mxfp4Functions mxfp4;
  CacheFunctions cache;

  const DTypeFunctions& functions(DType dtype) const {
    return by_dtype[static_cast<size_t>(dtype)];
  }
  // The functions that read a tensor as fp32 cells.
  const CellFunctions& widening(DType dtype) const {
    return dtype == DType::boolean ? flag_cells : functions(dtype).cells;
  }
  const CodeFunctions& codes(DType dtype) const {
    return cache.by_dtype[dtype == DType::f8 ? 1 : 0];
  }
  int64_t chunk() const { return 2 * lanes; }
  int64_t panel_rows() const { return kPanelVectors * lanes; }
};

// Those that this host can run, fastest first.
const std::vector<Target>& host_targets();

}  // namespace plumbline::cpu
