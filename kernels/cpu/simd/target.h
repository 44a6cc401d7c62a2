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
#include <stdexcept>
#include <string_view>
#include <typeinfo>
#include <vector>

#include "kernels/api/dtype.h"

namespace plumbline::cpu {

inline constexpr int64_t kCacheLine = 64;
inline constexpr int64_t kMaxLanes = 16;
inline constexpr int64_t kPanelVectors = 3;
inline constexpr int64_t kMaxPanelRows = kPanelVectors * kMaxLanes;
// With fewer rows than this, panels would be mostly padding, and packing would not pay.
inline constexpr int64_t kFewestPanelRows = 13;
inline constexpr int64_t kMaxKeyStep = 32;
inline constexpr int64_t kStripCells = 16;
inline constexpr int64_t kBundle = 4;  // queries of a RowPass that share a register tile
inline constexpr int64_t kStreams = 8;
inline constexpr int64_t kPassSlots = 528;
// An fp8 chunk holds each code's value over this, which saves a product. NaN reads as 480.
inline constexpr float kFp8Shortfall = 256;
inline constexpr auto kOnes = [] {  // a factor for each row of a panel
  std::array<float, kMaxPanelRows> ones{};
  ones.fill(1);
  return ones;
}();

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

// The address may lie outside the tensor, where pointer arithmetic must not go.
template <int kLocality = 3>
void prefetch(const std::byte* base, int64_t offset) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + offset), 0,
                     kLocality);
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
  // For rows that are not evenly spaced. The table must outlive it.
  Lookahead(std::span<const std::byte* const> table, int64_t row_bytes, int64_t steps)
      : Lookahead(Rows{.count = std::ssize(table)}, row_bytes, steps) {
    table_ = table.data();
  }

  void step() {
    for (int64_t left = lines_per_step_; left > 0 && row_ < rows_.count;) {
      const std::byte* row = table_ != nullptr ? table_[row_] : rows_[row_];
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
  const std::byte* const* table_ = nullptr;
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
  // For rows that are read where they lie: how many bytes beyond each cell to prefetch, or 0.
  int64_t left_lead = 0;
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

// Some of the rows of an op that treats each on its own.
struct RowRun {
  int64_t begin = 0, end = 1;
  bool stream = false;  // non-temporal stores: the outputs' chunks must be aligned and whole
  const float* constants = nullptr;  // the same for all runs
  float* scratch = nullptr;          // this run's own
};

template <class Params>
using RowKernel = void (*)(const Params&, const RowRun&);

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
  // A row plus `offset`, as chunks that do not overlap, up to `padded_width`.
  void (*load_padded)(const std::byte* row, int64_t width, float offset, float* chunks,
                      int64_t padded_width);
  void (*store_padded)(const float* chunks, int64_t width, std::byte* row);
  void (*sum_rows)(Rows rows, int64_t width, std::byte* out, bool stream);
};

struct QuantisedRow {
  std::byte* codes;
  std::byte* scales;
  int64_t width;
  int64_t blocks;
};

struct QuantisedRows {
  Rows codes, scales;
  int64_t width, blocks;
};

struct CodeFunctions {
  void (*quantise)(const float* values, const QuantisedRow& row);
  void (*dequantise)(const QuantisedRow& row, float* values);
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

// The vector code of an op's or a format's folder. Its functions-inl.h is compiled for every
// target, in a namespace of its own, and defines `template <DType> constexpr F kFunctions`. F is a
// RowKernel, or a type from the folder's functions.h.
struct FolderFunctions {
  const std::type_info* type;
  std::array<const void*, 3> by_dtype;
};

struct Target {
  std::string_view name;
  int64_t lanes;
  bool pairs;  // bf16 products use `pair_cells`

  std::array<DTypeFunctions, 3> by_dtype;
  CellFunctions pair_cells;
  CellFunctions flag_cells;  // pack_rows and pack_panel only: true is 0, false -infinity

  // Replaces whole vectors of scores by 2^(scale * (score - max)), and reports max and their sum.
  void (*softmax_row)(float* scores, int64_t count, float scale, float* max, float* sum);
  void (*finish_streaming)();
  RoofFunctions roofs;
  std::array<CodeFunctions, 2> by_code;  // int8, fp8
  std::span<const FolderFunctions> folders;

  // A search, so it is for plan time.
  template <class F>
  const F& find(DType dtype = DType::f32) const {
    for (const FolderFunctions& folder : folders) {
      if (*folder.type == typeid(F))
        return *static_cast<const F*>(folder.by_dtype.at(static_cast<size_t>(dtype)));
    }
    throw std::logic_error("no functions-inl.h defines the vector code that a plan asks for");
  }
  const DTypeFunctions& functions(DType dtype) const {
    return by_dtype[static_cast<size_t>(dtype)];
  }
  // The functions that read a tensor as fp32 cells.
  const CellFunctions& widening(DType dtype) const {
    return dtype == DType::boolean ? flag_cells : functions(dtype).cells;
  }
  // Writes whole vectors.
  void widen(DType dtype, std::byte* row, int64_t width, float* out) const {
    widening(dtype).pack_rows({row, 0, 1}, width, out, 0);
  }
  const CodeFunctions& codes(DType dtype) const { return by_code[dtype == DType::f8 ? 1 : 0]; }
  int64_t chunk() const { return 2 * lanes; }
  int64_t panel_rows() const { return kPanelVectors * lanes; }
};

// Those that this host can run, fastest first.
const std::vector<Target>& host_targets();

}  // namespace plumbline::cpu
