#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace plumbline {

// Kernels compute on the first three. f64 is the reference's; boolean takes one byte; u8
// holds packed codes, which the op explains.
enum class DType : uint8_t { f32, f16, bf16, f64, i32, boolean, u8 };

inline constexpr std::array kComputeDTypes = {DType::f32, DType::f16, DType::bf16};

constexpr int64_t size_of(DType dtype) {
  constexpr std::array kSizes = {4, 2, 2, 8, 4, 1, 1};
  return kSizes[static_cast<size_t>(dtype)];
}

constexpr std::string_view name_of(DType dtype) {
  constexpr std::array kNames = {"fp32", "fp16", "bf16", "fp64", "int32", "bool", "uint8"};
  return kNames[static_cast<size_t>(dtype)];
}

constexpr bool is_float(DType dtype) { return dtype <= DType::f64; }

}  // namespace plumbline
