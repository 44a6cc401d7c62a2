#pragma once

#include <cstring>
#include <initializer_list>
#include <string_view>

#include "kernels/api/tensor.h"
#include "kernels/cpu/simd/target.h"

namespace plumbline::cpu {

inline std::byte* address(const TensorView& t, int64_t i, int64_t j = 0, int64_t k = 0,
                          int64_t l = 0) {
  return t.bytes_at(i * t.strides[0] + j * t.strides[1] + k * t.strides[2] + l * t.strides[3]);
}

// By the number of a row, whatever the rank. Null for an absent tensor.
inline std::byte* row_address(const TensorView& t, int64_t row) {
  return t ? t.bytes_at(t.row_offset(row)) : nullptr;
}

inline TensorView float_row(void* values, int64_t width) {
  return {values, DType::f32, 2, {1, width}, {width, 1}};
}

// Tensors need not be aligned, even to their elements.
template <class T>
T read_as(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

inline int64_t row_bytes(const TensorView& t) { return t.width() * size_of(t.dtype); }

// `count` rows from `first` on, along an axis.
inline Rows rows_along(const TensorView& t, int axis, std::byte* first, int64_t count) {
  return {first, t.strides[axis] * size_of(t.dtype), count};
}

// Whether rows of bf16 are cells of pairs as they lie, in whole tiles of the micro-kernel.
inline bool has_pair_cells(const TensorView& t, int64_t tile_rows) {
  int64_t bytes = reinterpret_cast<intptr_t>(t.data) | row_bytes(t);
  for (int axis = 0; axis + 1 < t.rank; ++axis) bytes |= t.strides[axis] * size_of(t.dtype);
  return bytes % sizeof(float) == 0 && t.shape[t.rank - 2] % tile_rows == 0;
}

// Throws std::out_of_range unless each value of an int32 tensor, if present, is in [least, limit].
void require_up_to(std::string_view op, std::string_view name, const TensorView& values,
                   int64_t limit, int64_t least = 0);

// A sequence's entry of an optional int32 tensor.
inline int64_t length_of(const TensorView& lengths, int64_t sequence, int64_t otherwise) {
  return lengths ? read_as<int32_t>(address(lengths, sequence)) : otherwise;
}

// Where a slot of a sequence lies in a cache's tensor, with or without a page table.
struct CachePlace {
  int64_t page, row;
};

inline CachePlace place_of(const TensorView& page_table, const TensorView& cache, int64_t sequence,
                           int64_t slot) {
  if (!page_table) return {sequence, slot};
  return {read_as<int32_t>(address(page_table, sequence, slot / cache.shape[1])),
          slot % cache.shape[1]};
}

// Throws std::out_of_range unless the cache has the pages of a sequence's slots [begin, end).
void require_pages(std::string_view op, const TensorView& page_table, const TensorView& cache,
                   int64_t sequence, int64_t begin, int64_t end);

// Whether to write these outputs, in pieces of `span` elements, with non-temporal stores. They save
// reading each line before it is overwritten, but the next op will not find it in the cache.
bool should_stream(const Target& target, std::initializer_list<TensorView> outputs, int64_t span);

}  // namespace plumbline::cpu
