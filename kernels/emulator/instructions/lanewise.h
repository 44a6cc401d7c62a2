#pragma once

// Makes a handler of a lambda that computes one lane's result. Its parameters are the operands in
// order, with bool for a predicate, and may end with the Instruction.

#include <cmath>
#include <type_traits>
#include <utility>

#include "kernels/emulator/instructions/handlers.h"
#include "kernels/emulator/machine/warp.h"
#include "kernels/emulator/numbers/wide.h"

namespace plumbline::emulator {

template <class Function, class = decltype(&Function::operator())>
struct Lanewise;

template <class Function, class Result, class... Args>
struct Lanewise<Function, Result (Function::*)(Args...) const> {
  template <class Arg>
  [[gnu::always_inline]] static Arg argument(Warp& warp, const Instruction& instruction,
                                             size_t index, int lane) {
    if constexpr (std::is_reference_v<Arg>) {
      return instruction;
    } else {
      return warp.get<Arg>(instruction.slots[1 + index], lane);
    }
  }

  template <size_t... kIndices>
  [[gnu::always_inline]] static Word<Result> result(Warp& warp, const Instruction& instruction,
                                                    int lane, std::index_sequence<kIndices...>) {
    const Result value = Function()(argument<Args>(warp, instruction, kIndices, lane)...);
    if constexpr (std::is_same_v<Result, bool>) {
      return Warp::kLaneBits[lane] & -static_cast<Mask>(value);
    } else if constexpr (std::is_same_v<Result, float>) {
      return std::isnan(value) ? 0x7FFFFFFFU : std::bit_cast<uint32_t>(value);  // a GPU's one NaN
    } else if constexpr (std::is_same_v<Result, double>) {
      return std::bit_cast<uint64_t>(value);
    } else {
      return static_cast<Word<Result>>(value);
    }
  }

  static void active_lanes(Warp& warp, const Instruction& instruction, Mask lanes) {
    for (; lanes != 0; lanes &= lanes - 1) {
      const int lane = std::countr_zero(lanes);
      const auto value = result(warp, instruction, lane, std::index_sequence_for<Args...>());
      if constexpr (std::is_same_v<Result, bool>) {
        warp.set_predicate(instruction.slots[0], Mask{1} << lane, value);
      } else {
        warp.words<Word<Result>>(instruction.slots[0])[lane] = value;
      }
    }
  }

  PLUMBLINE_WIDE static void all_lanes(Warp& warp, const Instruction& instruction, Mask lanes) {
    Word<Result> results[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) {
      results[lane] = result(warp, instruction, lane, std::index_sequence_for<Args...>());
    }
    if constexpr (std::is_same_v<Result, bool>) {
      Mask holds = 0;
      for (const Mask bit : results) holds |= bit;
      warp.set_predicate(instruction.slots[0], lanes, holds);
    } else {
      auto* __restrict to = warp.words<Word<Result>>(instruction.slots[0]);
      for (int lane = 0; lane < kLanes; ++lane) {
        const auto chosen = -static_cast<Word<Result>>((lanes & Warp::kLaneBits[lane]) != 0);
        to[lane] = (results[lane] & chosen) | (to[lane] & ~chosen);
      }
    }
  }
};

template <class Function>
Handler lanewise(Function /*function*/) {
  return &Lanewise<Function>::active_lanes;
}

// For what is common and cheap. It computes idle lanes too.
template <class Function>
Handler vectorised(Function function) {
  return host_is_wide() ? &Lanewise<Function>::all_lanes : lanewise(function);
}

// Calls make(T{}) with the integer of the type's width and sign. The type has 16 bits or more.
template <class Make>
Handler with_integer(Type type, Make make) {
  if (bits_of(type) == 64) return is_signed(type) ? make(int64_t{}) : make(uint64_t{});
  if (bits_of(type) == 32) return is_signed(type) ? make(int32_t{}) : make(uint32_t{});
  return is_signed(type) ? make(int16_t{}) : make(uint16_t{});
}

// The same for work whose low bits depend on neither sign nor width.
template <class Make>
Handler with_word(Type type, Make make) {
  return bits_of(type) == 64 ? make(uint64_t{}) : make(uint32_t{});
}

inline bool is_scalar_integer(Type type) {
  return !is_float(type) && bits_of(type) >= 16 && elements_in(type) == 1;
}

inline Type take_integer_type(Decoder& decoder) {
  const Type type = decoder.take_type();
  decoder.require(is_scalar_integer(type));
  return type;
}

// A subnormal becomes a zero of its sign.
inline float flushed(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::bit_cast<float>((bits & 0x7F800000U) == 0 ? bits & 0x80000000U : bits);
}

template <class T>
T saturated(T value) {
  return value > 0 ? (value < 1 ? value : T{1}) : T{0};
}

}  // namespace plumbline::emulator
