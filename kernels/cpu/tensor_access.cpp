#include "kernels/cpu/tensor_access.h"

#include <stdexcept>
#include <string>

namespace plumbline::cpu {

void require_up_to(std::string_view op, std::string_view name, const TensorView& values,
                   int64_t limit) {
  for (int64_t i = 0; i < values.elements(); ++i) {
    const auto value = read_as<int32_t>(
        values.bytes_at(values.row_offset(i / values.width()) + i % values.width()));
    if (value < 0 || value > limit) {
      throw std::out_of_range(std::string(op) + ": " + std::string(name) + "[" + std::to_string(i) +
                              "] is " + std::to_string(value) + ", not in 0 to " +
                              std::to_string(limit));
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
