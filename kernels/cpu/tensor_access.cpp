#include "kernels/cpu/tensor_access.h"

#include <stdexcept>
#include <string>

namespace plumbline::cpu {

void require_up_to(std::string_view op, std::string_view name, const TensorView& values,
                   int64_t limit, int64_t least) {
  for (int64_t i = 0; i < values.elements(); ++i) {
    const auto value = read_as<int32_t>(
        values.bytes_at(values.row_offset(i / values.width()) + i % values.width()));
    if (value < least || value > limit) {
      throw std::out_of_range(std::string(op) + ": " + std::string(name) + "[" + std::to_string(i) +
                              "] is " + std::to_string(value) + ", not in 0 to " +
                              std::to_string(limit));
    }
  }
}

void require_pages(std::string_view op, const TensorView& page_table, const TensorView& cache,
                   int64_t sequence, int64_t begin, int64_t end) {
  if (end <= begin) return;
  const int64_t last = (end - 1) / cache.shape[1];
  for (int64_t entry = begin / cache.shape[1]; entry <= last; ++entry) {
    const auto page = read_as<int32_t>(address(page_table, sequence, entry));
    if (page < 0 || page >= cache.shape[0]) {
      throw std::out_of_range(std::string(op) + ": page_table[" + std::to_string(sequence) + ", " +
                              std::to_string(entry) + "] is " + std::to_string(page) +
                              ", not in 0 to " + std::to_string(cache.shape[0] - 1));
    }
  }
}

bool should_stream(const Target& target, std::initializer_list<TensorView> outputs, int64_t span) {
  constexpr int64_t kLeastStreamedBytes = 512 << 10;
  const TensorView& first = *outputs.begin();
  if (first.elements() * size_of(first.dtype) < kLeastStreamedBytes || span % target.chunk() != 0 ||
      span * size_of(first.dtype) % kCacheLine != 0) {
    return false;
  }
  // Whole cache lines only: one that leaves the write buffers half filled is read after all.
  return std::ranges::all_of(outputs, [](const TensorView& out) {
    if (!out) return true;
    uintptr_t offsets = reinterpret_cast<uintptr_t>(out.data) | row_bytes(out);
    for (int axis = 0; axis + 1 < out.rank; ++axis)
      offsets |= out.strides[axis] * size_of(out.dtype);
    return offsets % kCacheLine == 0;
  });
}

}  // namespace plumbline::cpu
