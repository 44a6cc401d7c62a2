#include <cfenv>
#include <cmath>
#include <numbers>

#include "kernels/emulator/instructions/lanewise.h"

namespace plumbline::emulator {
namespace {

template <class T, size_t>
using Same = T;

// Its detail is the handler for rounding to nearest.
void with_directed_rounding(Warp& warp, const Instruction& instruction, Mask lanes) {
  constexpr std::array kModes = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  std::fesetround(kModes.at(static_cast<size_t>(instruction.round)));
  instruction.details<Handler>()(warp, instruction, lanes);
  std::fesetround(FE_TONEAREST);
}

// A double holds sums and products of 16-bit floats, so these round once.
using OnDoubles = double (*)(double, double, double);
void on_16_bits(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Type type = element_of(instruction.type);
  const double least_normal = type == Type::f16 ? 0x1p-14 : 0x1p-126;
  const auto flush = [&](double value) {
    return instruction.flush && std::abs(value) < least_normal ? std::copysign(0, value) : value;
  };
  for_each_lane(lanes, [&](int lane) {
    uint32_t packed = 0;
    for (int half = 0; half < elements_in(instruction.type); ++half) {
      std::array<double, 3> x{};
      for (int i = 1; i < instruction.slot_count; ++i) {
        x[i - 1] =
            flush(decode_float(type, warp.get<uint32_t>(instruction.slots[i], lane) >> 16 * half));
      }
      double result = flush(instruction.details<OnDoubles>()(x[0], x[1], x[2]));
      if (instruction.saturate) result = saturated(result);
      if (instruction.relu && result < 0) result = 0;
      packed |= encode_float(type, result) << 16 * half;
    }
    warp.set_bits(Type::b32, instruction.slots[0], lane, packed);
  });
}

// `Operation` takes floats or doubles. With `kCommon`, fp32 is vectorised.
template <bool kCommon, class Operation, size_t... kIndices>
void emit_float(Decoder& decoder, Type type, Operation /*operation*/, int flops,
                std::index_sequence<kIndices...> /*operands*/) {
  const Type element = element_of(type);
  decoder.require(is_float(type) && bits_of(element) >= 16 && type != Type::tf32);
  const Round round = decoder.take_rounding().value_or(Round::nearest_even);
  const bool flush = decoder.take("ftz");
  const bool saturate = decoder.take("sat");
  const auto make = [](auto function) {
    if constexpr (kCommon) return vectorised(function);
    return lanewise(function);
  };
  Handler handler = on_16_bits;
  if (type == Type::f64) {
    handler = lanewise([](Same<double, kIndices>... x) -> double { return Operation()(x...); });
  } else if (type == Type::f32 && !flush && !saturate) {
    handler = make([](Same<float, kIndices>... x) -> float { return Operation()(x...); });
  } else if (type == Type::f32) {
    handler = make([](Same<float, kIndices>... x, const Instruction& instruction) {
      const auto flush = [&](float value) { return instruction.flush ? flushed(value) : value; };
      const float result = flush(Operation()(flush(x)...));
      return instruction.saturate ? saturated(result) : result;
    });
  }
  Instruction& instruction = decoder.emit_plain(handler, type, sizeof...(kIndices));
  instruction.round = round;
  instruction.flush = flush;
  instruction.saturate = saturate;
  instruction.flops = flops * elements_in(type);
  if (handler == on_16_bits) {
    decoder.require(round == Round::nearest_even);
    instruction.relu = decoder.take("relu");
    decoder.attach<OnDoubles>(instruction, [](double a, double b, double c) -> double {
      const std::array x = {a, b, c};
      return Operation()(x[kIndices]...);
    });
  } else if (round != Round::nearest_even) {
    decoder.require(round != Round::nearest_away);
    decoder.attach(instruction, std::exchange(instruction.run, with_directed_rounding));
  }
}

template <size_t kOperands, bool kCommon = true>
void emit_float(Decoder& decoder, Type type, auto operation, int flops = 1) {
  emit_float<kCommon>(decoder, type, operation, flops, std::make_index_sequence<kOperands>());
}

// It ignores one NaN, and holds -0 to be less than +0.
template <bool kGreater, class T>
T extremum(T a, T b) {
  const auto bits_a = std::bit_cast<Word<T>>(a);
  const auto bits_b = std::bit_cast<Word<T>>(b);
  const T tie = std::bit_cast<T>(kGreater ? bits_a & bits_b : bits_a | bits_b);
  const bool first = (kGreater ? a > b : a < b) | std::isnan(b);
  return a == b ? tie : first ? a : b;
}

template <bool kGreater>
void decode_float_extremum(Decoder& decoder, Type type) {
  if (decoder.take("xorsign")) {
    decoder.require(decoder.take("abs"));
    emit_float<2, false>(decoder, type, [](auto a, auto b) {
      const auto magnitude = extremum<kGreater>(std::abs(a), std::abs(b));
      return std::signbit(a) != std::signbit(b) ? -magnitude : magnitude;
    });
  } else if (decoder.take("NaN")) {
    emit_float<2, false>(decoder, type, [](auto a, auto b) {
      return std::isunordered(a, b) ? a + b : extremum<kGreater>(a, b);
    });
  } else {
    emit_float<2>(decoder, type, [](auto a, auto b) { return extremum<kGreater>(a, b); });
  }
}

// The hardware takes turns, not radians, and gets them by one product that it rounds toward zero.
double as_reduced(double radians) {
  const double turns = radians * static_cast<float>(std::numbers::inv_pi / 2);
  const double cut = decode_float(Type::f32, encode_float(Type::f32, turns, Round::toward_zero));
  return (cut - std::round(cut)) * 2 * std::numbers::pi;
}

// The other approximations are as good here as the host's library makes them.
template <bool kCommon = false>
auto function_of_one(auto operation) {
  return [=](Decoder& decoder) {
    decoder.take("approx");
    emit_float<1, kCommon>(decoder, decoder.take_type(), operation);
  };
}

}  // namespace

void decode_float_arithmetic(Decoder& decoder, std::string_view opcode, Type type) {
  if (opcode == "add") return emit_float<2>(decoder, type, std::plus());
  if (opcode == "sub") return emit_float<2>(decoder, type, std::minus());
  if (opcode == "mul") return emit_float<2>(decoder, type, std::multiplies());
  if (opcode == "neg") return emit_float<1>(decoder, type, std::negate(), 0);
  if (opcode == "abs")
    return emit_float<1>(
        decoder, type, [](auto a) { return std::abs(a); }, 0);
  if (opcode == "min") return decode_float_extremum<false>(decoder, type);
  if (opcode == "max") return decode_float_extremum<true>(decoder, type);
  if (opcode == "mad") {
    return emit_float<3>(
        decoder, type, [](auto a, auto b, auto c) { return std::fma(a, b, c); }, 2);
  }
  if (decoder.take_one({"full", "approx"}) < 1) return emit_float<2>(decoder, type, std::divides());
  emit_float<2, false>(decoder, type,
                       [](auto a, auto b) { return std::abs(b) > 0x1p126F ? a * (0 / b) : a / b; });
}

void add_float_opcodes(OpcodeTable& table) {
  table["fma"] = [](Decoder& decoder) {
    decode_float_arithmetic(decoder, "mad", decoder.take_type());
  };
  table["rcp"] = function_of_one<true>([](auto x) { return 1 / x; });
  table["sqrt"] = function_of_one([](auto x) { return std::sqrt(x); });
  table["rsqrt"] = function_of_one([](double x) { return 1 / std::sqrt(x); });
  table["ex2"] = function_of_one([](auto x) { return std::exp2(x); });
  table["lg2"] = function_of_one([](auto x) { return std::log2(x); });
  table["tanh"] = function_of_one([](auto x) { return std::tanh(x); });
  table["sin"] = function_of_one([](double x) { return std::sin(as_reduced(x)); });
  table["cos"] = function_of_one([](double x) { return std::cos(as_reduced(x)); });
  table["copysign"] = [](Decoder& decoder) {
    emit_float<2>(
        decoder, decoder.take_type(), [](auto sign, auto x) { return std::copysign(x, sign); }, 0);
  };
}

}  // namespace plumbline::emulator
