#include "harness/io/tensor_store.h"

#include <Eigen/Core>
#include <bit>
#include <cstring>
#include <stdexcept>

namespace plumbline {
namespace {

static_assert(std::endian::native == std::endian::little);

template <class Stored>
std::vector<double> decode_as(const char* data, int64_t count) {
  std::vector<double> values(count);
  for (double& value : values) {
    Stored stored;
    std::memcpy(static_cast<void*>(&stored), data, sizeof stored);
    value = static_cast<double>(stored);
    data += sizeof stored;
  }
  return values;
}

template <class Bytes1, class Bytes2, class Bytes4, class Bytes8>
std::vector<double> decode_by_size(int64_t bytes, const char* data, int64_t count) {
  if (bytes == 1) return decode_as<Bytes1>(data, count);
  if (bytes == 2) return decode_as<Bytes2>(data, count);
  return bytes == 4 ? decode_as<Bytes4>(data, count) : decode_as<Bytes8>(data, count);
}

}  // namespace

std::optional<DType> ElementType::float_dtype() const {
  if (kind == Kind::brain_floating) return DType::bf16;
  if (kind != Kind::floating) return std::nullopt;
  return bytes == 2 ? DType::f16 : bytes == 4 ? DType::f32 : DType::f64;
}

std::vector<double> ElementType::decode(const char* data, int64_t count) const {
  if (kind == Kind::brain_floating) return decode_as<Eigen::bfloat16>(data, count);
  if (kind == Kind::floating) {
    return decode_by_size<uint8_t, Eigen::half, float, double>(bytes, data, count);
  }
  return kind == Kind::signed_int
             ? decode_by_size<int8_t, int16_t, int32_t, int64_t>(bytes, data, count)
             : decode_by_size<uint8_t, uint16_t, uint32_t, uint64_t>(bytes, data, count);
}

std::optional<int64_t> StoredArray::elements() const {
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(count, size, &count) || count > int64_t{1} << 50) {
      return std::nullopt;
    }
  }
  return count;
}

TensorView TensorStore::tensor(const std::string& path) const {
  throw std::logic_error(path + " is in a store that is not memory-mapped");
}

Weight TensorStore::weight(const std::string& path) const {
  const TensorView values = tensor(path);
  return {&kDense, values.shape[std::max(values.rank - 2, 0)], values.width(), values};
}

}  // namespace plumbline
