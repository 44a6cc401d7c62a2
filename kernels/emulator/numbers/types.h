#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace plumbline::emulator {

// PTX's types, in the order of kTypes.
// clang-format off
enum class Type : uint8_t {
  pred, b1, b8, b16, b32, b64, u4, u8, u16, u32, u64, u16x2, s4, s8, s16, s32, s64, s16x2,
  e4m3, e5m2, f16, bf16, tf32, f32, f64, e4m3x2, e5m2x2, f16x2, bf16x2,
};
// clang-format on

struct TypeInfo {
  std::string_view name;
  int bits;
  Type element;  // itself, unless it is a pair
};

inline constexpr std::array<TypeInfo, 29> kTypes = {{
    {"pred", 1, Type::pred},  {"b1", 1, Type::b1},        {"b8", 8, Type::b8},
    {"b16", 16, Type::b16},   {"b32", 32, Type::b32},     {"b64", 64, Type::b64},
    {"u4", 4, Type::u4},      {"u8", 8, Type::u8},        {"u16", 16, Type::u16},
    {"u32", 32, Type::u32},   {"u64", 64, Type::u64},     {"u16x2", 32, Type::u16},
    {"s4", 4, Type::s4},      {"s8", 8, Type::s8},        {"s16", 16, Type::s16},
    {"s32", 32, Type::s32},   {"s64", 64, Type::s64},     {"s16x2", 32, Type::s16},
    {"e4m3", 8, Type::e4m3},  {"e5m2", 8, Type::e5m2},    {"f16", 16, Type::f16},
    {"bf16", 16, Type::bf16}, {"tf32", 32, Type::tf32},   {"f32", 32, Type::f32},
    {"f64", 64, Type::f64},   {"e4m3x2", 16, Type::e4m3}, {"e5m2x2", 16, Type::e5m2},
    {"f16x2", 32, Type::f16}, {"bf16x2", 32, Type::bf16},
}};

constexpr int bits_of(Type type) { return kTypes[static_cast<size_t>(type)].bits; }
constexpr int bytes_of(Type type) { return bits_of(type) / 8; }
constexpr Type element_of(Type type) { return kTypes[static_cast<size_t>(type)].element; }
constexpr int elements_in(Type type) { return element_of(type) == type ? 1 : 2; }
constexpr bool is_float(Type type) { return type >= Type::e4m3; }
constexpr bool is_signed(Type type) { return type >= Type::s4 && !is_float(type); }

constexpr uint64_t low_bits(int count) {
  return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1;
}

// The low bits of a word as an integer of this type, extended by its sign or by zeros.
constexpr int64_t extended(Type type, uint64_t word) {
  const int spare = 64 - bits_of(type);
  return is_signed(type) ? static_cast<int64_t>(word << spare) >> spare
                         : static_cast<int64_t>(word << spare >> spare);
}

constexpr std::optional<Type> type_named(std::string_view name) {
  for (size_t i = 0; i < kTypes.size(); ++i) {
    if (kTypes[i].name == name) return static_cast<Type>(i);
  }
  return std::nullopt;
}

}  // namespace plumbline::emulator
