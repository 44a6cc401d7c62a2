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

// Throws std::out_of_range unless each value of an int32 tensor, if present, is in [0, limit].
void require_up_to(std::string_view op, std::string_view name, const TensorView& values,
                   int64_t limit);

// Whether to write these outputs, in pieces of `span` elements, with non-temporal stores. They save
// reading each line before it is overwritten, but the next op will not find it in the cache.
bool should_stream(const Target& target, std::initializer_list<TensorView> outputs, int64_t span);

}  // namespace plumbline::cpu
