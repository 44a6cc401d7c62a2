#include "kernels/emulator/tensor_map.h"

#include <algorithm>

#include "kernels/emulator/errors.h"

namespace plumbline::emulator {
namespace {

constexpr std::array kMapTypes = {Type::u8,  Type::u16,  Type::u32, Type::s32, Type::u64,
                                  Type::s64, Type::f16,  Type::f32, Type::f64, Type::bf16,
                                  Type::f32, Type::tf32, Type::tf32};

}  // namespace

Type TensorMap::type() const { return kMapTypes.at(data_type); }

// The conditions are those that cuda.h gives for cuTensorMapEncodeTiled.
std::optional<std::string> TensorMap::error() const {
  if (last_axis >= kMostAxes || data_type >= kMapTypes.size() || swizzle > 3) {
    return "its rank, type or swizzle is unknown";
  }
  if (address % 16 != 0) return "its address is not aligned to 16 bytes";
  for (int axis = 0; axis <= last_axis; ++axis) {
    if (sizes[axis] == 0 || sizes[axis] > uint64_t{1} << 32) return "a size is 0 or above 2^32";
    if (box[axis] == 0 || box[axis] > 256) return "a side of its box is 0 or above 256";
    if (steps[axis] == 0 || steps[axis] > 8) return "an element stride is 0 or above 8";
    if (axis > 0 && (byte_strides[axis - 1] % 16 != 0 || byte_strides[axis - 1] >> 40 != 0)) {
      return "a stride is no multiple of 16 bytes below 2^40";
    }
  }
  const uint32_t row_bytes = box[0] * bytes_of(type());
  if (row_bytes % 16 != 0) return "a row of its box is no multiple of 16 bytes";
  if (swizzle != 0 && row_bytes > swizzle_bytes()) return "its box is wider than its swizzle";
  if (swizzle != 0 && row_bytes < swizzle_bytes()) {
    return "a box narrower than its swizzle is not emulated";
  }
  if (interleave != 0) return "interleaving is not emulated";
  return std::nullopt;
}

TensorMap make_tensor_map(const TiledTensor& tensor) {
  const auto byte = [](uint64_t value) {
    return static_cast<uint8_t>(std::min<uint64_t>(value, 255));
  };
  TensorMap map = {.address = tensor.address,
                   .last_axis = byte(tensor.sizes.size() - 1),
                   .data_type = byte(tensor.type),
                   .interleave = byte(tensor.interleave),
                   .swizzle = byte(tensor.swizzle),
                   .fills_with_nan = byte(tensor.fills_with_nan ? 1 : 0)};
  for (size_t axis = 0; axis < std::min<size_t>(tensor.sizes.size(), TensorMap::kMostAxes);
       ++axis) {
    map.sizes[axis] = tensor.sizes[axis];
    if (axis > 0) map.byte_strides[axis - 1] = tensor.byte_strides[axis - 1];
    map.box[axis] = tensor.box[axis];
    map.steps[axis] = tensor.steps == nullptr ? 1 : byte(tensor.steps[axis]);
  }
  if (const auto error = map.error()) throw Fault("cannot make a tensor map: " + *error);
  return map;
}

}  // namespace plumbline::emulator
