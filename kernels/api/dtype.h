#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace plumbline {

// Kernels compute on the first three. f64 is the reference's; boolean takes one byte; u8
// holds packed codes, which the op explains. i8 and f8 are the codes of a quantised KV cache; f8 is
// OCP's e4m3, which has no infinity and ends at 448.
enum class DType : uint8_t { f32, f16, bf16, f64, i32, boolean, u8, i8, f8 };

inline constexpr std::array kComputeDTypes = {DType::f32, DType::f16, DType::bf16};

constexpr int64_t size_of(DType dtype) {
  constexpr std::array kSizes = {4, 2, 2, 8, 4, 1, 1, 1, 1};
  return kSizes[static_cast<size_t>(dtype)];
}

constexpr std::string_view name_of(DType dtype) {
  constexpr std::array kNames = {"fp32", "fp16",  "bf16", "fp64", "int32",
                                 "bool", "uint8", "int8", "fp8"};
  return kNames[static_cast<size_t>(dtype)];
}

constexpr bool is_float(DType dtype) { return dtype <= DType::f64; }

constexpr bool is_quantised(DType dtype) { return dtype == DType::i8 || dtype == DType::f8; }
constexpr float largest_code(DType dtype) { return dtype == DType::i8 ? 127 : 448; }

}  // namespace plumbline
