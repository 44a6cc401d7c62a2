#pragma once

#include <type_traits>

#include "kernels/cuda/device/args.h"
#include "kernels/cuda/ptx/ptx.cuh"

namespace plumbline::cuda {

PLUMBLINE_DEVICE int lesser(int a, int b) { return a < b ? a : b; }
PLUMBLINE_DEVICE int greater(int a, int b) { return a > b ? a : b; }
PLUMBLINE_DEVICE int steps_over(int size, int step) { return (size + step - 1) / step; }

template <class T>
PLUMBLINE_DEVICE T* row_at(const Rows& rows, int i, int j = 0, int k = 0) {
  return static_cast<T*>(rows.data) + i * rows.strides[0] + j * rows.strides[1] +
         k * rows.strides[2];
}

// A sequence's entry of optional lengths, which cannot reach past `most`.
PLUMBLINE_DEVICE int clamped_length(const int32_t* lengths, int batch, int most) {
  return lengths != nullptr ? lesser(greater(load(lengths + batch), 0), most) : most;
}

PLUMBLINE_DEVICE float widen(float value) { return value; }

template <class T>
PLUMBLINE_DEVICE T narrow(float value) {
  if constexpr (std::is_same_v<T, float>) {
    return value;
  } else {
    return {static_cast<uint16_t>(pack<T>(value, 0))};
  }
}

// What one access moves: 16 bytes if wide, else one element.
template <class T, bool kWide>
struct Chunk {
  using Element = T;
  static constexpr int kCount = kWide ? sizeof(Bytes16) / sizeof(T) : 1;
  using Raw = std::conditional_t<kWide, Bytes16, T>;

  Raw raw;

  static PLUMBLINE_DEVICE Chunk read(const void* row, int index) {
    return {load(static_cast<const Raw*>(row) + index)};
  }
  PLUMBLINE_DEVICE void write(void* row, int index) const {
    store(static_cast<Raw*>(row) + index, raw);
  }

  PLUMBLINE_DEVICE float operator[](int i) const {
    if constexpr (!kWide) {
      return widen(raw);
    } else if constexpr (std::is_same_v<T, float>) {
      return from_bits(raw.at[i]);
    } else {
      return widen(T{static_cast<uint16_t>(raw.at[i / 2] >> i % 2 * 16)});
    }
  }

  // The chunk whose element i is value_at(i), rounded.
  template <class ValueAt>
  static PLUMBLINE_DEVICE Chunk of(ValueAt value_at) {
    Chunk chunk;
    if constexpr (!kWide) {
      chunk.raw = narrow<T>(value_at(0));
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if constexpr (std::is_same_v<T, float>) {
          chunk.raw.at[i] = to_bits(value_at(i));
        } else {
          chunk.raw.at[i] = pack<T>(value_at(2 * i), value_at(2 * i + 1));
        }
      }
    }
    return chunk;
  }
};

// e^-|x| cannot overflow.
PLUMBLINE_DEVICE float sigmoid_of(float x) {
  const float small = expf(-fabsf(x));
  return (x < 0 ? small : 1) / (1 + small);
}

struct ChunkPlace {
  int row, chunk;  // the chunk may lie past the row's end
};

PLUMBLINE_DEVICE ChunkPlace place_in(const ChunkGrid& grid) {
  return {block_index() / grid.blocks_per_row,
          block_index() % grid.blocks_per_row * ChunkGrid::kThreads + thread_index()};
}

// Calls pick(element) with a value of the dtype's type.
template <class Pick>
auto with_element(DType dtype, Pick pick) {
  return dtype == DType::f32   ? pick(float{})
         : dtype == DType::f16 ? pick(Half{})
                               : pick(BFloat16{});
}

// Calls pick(chunk) with a value of the Chunk type for this dtype and width.
template <class Pick>
auto with_chunk(DType dtype, bool wide, Pick pick) {
  return with_element(
      dtype, [&]<class T>(T) { return wide ? pick(Chunk<T, true>{}) : pick(Chunk<T, false>{}); });
}

}  // namespace plumbline::cuda
