#include "reference/storage.h"

#include <Eigen/Core>
#include <array>
#include <bit>
#include <cstring>
#include <type_traits>
#include <vector>

#include "reference/number.h"
#include "reference/vector_loops.h"

namespace plumbline::reference {
namespace {

// A sign, four exponent bits biased by 7, and three of mantissa. All ones is NaN.
class Float8 {
 public:
  Float8() = default;
  explicit Float8(double value) : bits_(std::signbit(value) ? 0x80 : 0) {
    const Format format = Format::of(DType::f8);
    const double size = std::abs(format.round(value));
    const double gap = format.ulp(size);
    bits_ |= std::isfinite(size) ? 8 * (std::ilogb(gap) + 9) + static_cast<int>(size / gap) : 0x7f;
  }

  explicit operator double() const { return kValues[bits_]; }

 private:
  static constexpr std::array<double, 256> kValues = [] {
    std::array<double, 256> values{};
    for (int size = 0; size < 0x7f; ++size) {
      values[size] = size < 8 ? size * 0x1p-9 : (8 + size % 8) * (1 << size / 8) * 0x1p-10;
      values[size | 0x80] = -values[size];
    }
    values[0x7f] = values[0xff] = std::numeric_limits<double>::quiet_NaN();
    return values;
  }();

  uint8_t bits_ = 0;
};

void with_element_type(DType dtype, auto&& use) {
  switch (dtype) {
    case DType::f32:
      return use(float{});
    case DType::f16:
      return use(Eigen::half{});
    case DType::bf16:
      return use(Eigen::bfloat16{});
    case DType::f64:
      return use(double{});
    case DType::i32:
      return use(int32_t{});
    case DType::boolean:
    case DType::u8:
      return use(uint8_t{});
    case DType::i8:
      return use(int8_t{});
    case DType::f8:
      return use(Float8{});
  }
}

// These two have no branch, unlike the libraries' conversions, so a row's loop takes SIMD.
float widened(uint16_t bits, Eigen::bfloat16) { return std::bit_cast<float>(uint32_t{bits} << 16); }

float widened(uint16_t bits, Eigen::half) {
  const int32_t size = bits & 0x7fff;
  // A subnormal is read with the exponent of 2^-14, which is then subtracted.
  const int32_t subnormal = -static_cast<int32_t>(size < 0x400);
  const int32_t bias = 112 + (112 & -static_cast<int32_t>(size >= 0x7c00)) - subnormal;
  const float value = std::bit_cast<float>((size << 13) + (bias << 23)) -
                      std::bit_cast<float>(subnormal & std::bit_cast<int32_t>(0x1p-14F));
  return std::bit_cast<float>(std::bit_cast<uint32_t>(value) | uint32_t{bits} >> 15 << 31);
}

template <class T>
double value_at(const std::byte* bytes) {
  std::conditional_t<sizeof(T) == 2, uint16_t, T> element{};
  std::memcpy(static_cast<void*>(&element), bytes, sizeof(T));
  if constexpr (sizeof(T) == 2) {
    return widened(element, T{});
  } else {
    return static_cast<double>(element);
  }
}

template <class T>
[[gnu::always_inline]] inline void widen(const std::byte* bytes, int64_t count, double* values) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) values[i] = value_at<T>(bytes + i * sizeof(T));
}

// Whether the dtype is one that is worth SIMD.
PLUMBLINE_VECTOR_LOOPS bool widen_floats(DType dtype, const std::byte* bytes, int64_t count,
                                         double* values) {
  if (dtype == DType::f64) std::memcpy(values, bytes, count * sizeof(double));
  if (dtype == DType::f32) widen<float>(bytes, count, values);
  if (dtype == DType::f16) widen<Eigen::half>(bytes, count, values);
  if (dtype == DType::bf16) widen<Eigen::bfloat16>(bytes, count, values);
  return is_float(dtype);
}

void load_run(const TensorView& tensor, int64_t offset, int64_t count, double* values) {
  const int64_t stride = tensor.strides[tensor.rank - 1];
  const std::byte* bytes = tensor.bytes_at(offset);
  if (stride == 1 && widen_floats(tensor.dtype, bytes, count, values)) return;
  with_element_type(tensor.dtype, [=]<class T>(T) {
    for (int64_t i = 0; i < count; ++i) values[i] = value_at<T>(bytes + i * stride * sizeof(T));
  });
}

template <class Value>
void store_run(const TensorView& tensor, int64_t offset, int64_t count, const Value* values) {
  const int64_t stride = tensor.strides[tensor.rank - 1];
  const Format format = Format::of(tensor.dtype);
  std::byte* bytes = tensor.bytes_at(offset);
  with_element_type(tensor.dtype, [&]<class T>(T element) {
    if (std::is_same_v<T, Value> && stride == 1) {
      std::memcpy(bytes, values, count * sizeof(T));
      return;
    }
    for (int64_t i = 0; i < count; ++i) {
      if constexpr (sizeof(T) == 2 && std::is_same_v<Value, double>) {
        // Eigen narrows through float, which would round twice.
        element = T(static_cast<float>(format.round(values[i])));
      } else if constexpr (std::is_same_v<T, int8_t>) {
        element = static_cast<T>(std::min(std::max(-128.0, format.round(values[i])), 127.0));
      } else {
        element = static_cast<T>(values[i]);
      }
      std::memcpy(bytes + i * stride * sizeof(T), &element, sizeof(T));
    }
  });
}

}  // namespace

double load(const TensorView& tensor, int64_t element_offset) {
  double value = 0;
  load_run(tensor, element_offset, 1, &value);
  return value;
}

void store(const TensorView& tensor, int64_t element_offset, double value) {
  store_run(tensor, element_offset, 1, &value);
}

void load_row(const TensorView& tensor, int64_t row, double* values) {
  load_run(tensor, tensor.row_offset(row), tensor.width(), values);
}

void store_row(const TensorView& tensor, int64_t row, const double* values) {
  store_run(tensor, tensor.row_offset(row), tensor.width(), values);
}

void store_row(const TensorView& tensor, int64_t row, const float* values) {
  store_run(tensor, tensor.row_offset(row), tensor.width(), values);
}

void convert(const TensorView& from, const TensorView& to) {
  const bool same_bytes =
      from.dtype == to.dtype && from.strides[from.rank - 1] == 1 && to.strides[to.rank - 1] == 1;
#pragma omp parallel if (from.elements() > 1 << 16)
  {
    std::vector<double> values(from.width());
#pragma omp for
    for (int64_t row = 0; row < from.rows(); ++row) {
      if (same_bytes) {
        std::memcpy(to.bytes_at(to.row_offset(row)), from.bytes_at(from.row_offset(row)),
                    from.width() * size_of(from.dtype));
      } else {
        load_row(from, row, values.data());
        store_row(to, row, values.data());
      }
    }
  }
}

}  // namespace plumbline::reference
