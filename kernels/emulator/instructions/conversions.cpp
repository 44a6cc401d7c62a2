// mov and cvt.

#include <algorithm>
#include <cmath>

#include "kernels/emulator/instructions/lanewise.h"

namespace plumbline::emulator {
namespace {

double rounded_to_integer(double value, Round round) {
  if (round == Round::toward_zero) return std::trunc(value);
  if (round == Round::down) return std::floor(value);
  return round == Round::up ? std::ceil(value) : std::nearbyint(value);
}

__int128_t clamped_to(Type type, __int128_t value) {
  const __int128_t most = low_bits(bits_of(type) - (is_signed(type) ? 1 : 0));
  return std::clamp<__int128_t>(value, is_signed(type) ? -most - 1 : 0, most);
}

// An integer may have more bits than a double. Those beyond fold into the last, so that a second
// rounding still sees them.
uint64_t integer_to_float(__int128_t value, const Instruction& cvt) {
  const auto magnitude = static_cast<uint64_t>(value < 0 ? -value : value);
  const int extra = std::max(static_cast<int>(std::bit_width(magnitude)) - 53, 0);
  const uint64_t rest = magnitude & low_bits(extra);
  uint64_t kept = magnitude >> extra;
  if (rest != 0 && cvt.type != Type::f64) {
    kept |= 1;
  } else if (rest != 0 && cvt.round == Round::nearest_even) {
    kept += 2 * rest + kept % 2 > uint64_t{1} << extra ? 1 : 0;
  } else if (rest != 0 && cvt.round == (value < 0 ? Round::down : Round::up)) {
    ++kept;
  }
  const double wide = std::ldexp(static_cast<double>(kept), extra) * (value < 0 ? -1 : 1);
  return encode_float(cvt.type, cvt.saturate ? saturated(wide) : wide, cvt.round);
}

enum ConversionMode : uint8_t { kToInteger = 1, kStaysFinite = 2 };

uint64_t convert_element(uint64_t bits, const Instruction& cvt) {
  const Type from = element_of(cvt.from);
  const Type to = element_of(cvt.type);
  if (!is_float(from)) {
    const __int128_t value =
        is_signed(from) ? extended(from, bits) : __int128_t{bits & low_bits(bits_of(from))};
    return is_float(to) ? integer_to_float(value, cvt)
                        : static_cast<uint64_t>(clamped_to(to, value));
  }
  double value = decode_float(from, bits);
  if (cvt.flush && std::abs(value) < 0x1p-126) value = std::copysign(0, value);
  if ((cvt.mode & kToInteger) != 0) value = rounded_to_integer(value, cvt.round);
  if (!is_float(to)) {
    if (std::isnan(value)) {
      return from == Type::f64 || bits_of(to) == 64 ? uint64_t{1} << (bits_of(to) - 1) : 0;
    }
    return clamped_to(to, static_cast<__int128_t>(std::clamp(value, -0x1p65, 0x1p65)));
  }
  if (cvt.saturate) value = saturated(value);
  if (cvt.relu && value < 0) value = 0;
  return encode_float(to, value, cvt.round, (cvt.mode & kStaysFinite) != 0);
}

// Two operands make a pair, the first its high half.
void convert_any(Warp& warp, const Instruction& cvt, Mask lanes) {
  const int from_bits = bits_of(element_of(cvt.from));
  const int to_bits = bits_of(element_of(cvt.type));
  for_each_lane(lanes, [&](int lane) {
    const uint64_t first = warp.get_bits(cvt.from, cvt.slots[1], lane);
    if (elements_in(cvt.type) == 1) {
      return warp.set_bits(cvt.type, cvt.slots[0], lane, convert_element(first, cvt));
    }
    const bool has_two = cvt.slot_count == 3;
    const uint64_t low = has_two ? warp.get_bits(cvt.from, cvt.slots[2], lane) : first;
    const uint64_t high = has_two ? first : first >> from_bits;
    warp.set_bits(cvt.type, cvt.slots[0], lane,
                  convert_element(low, cvt) | convert_element(high, cvt) << to_bits);
  });
}

// For rounding to nearest, or none.
Handler common_conversion(Type to, Type from) {
  if (to == Type::f32) {
    if (from == Type::f16) return vectorised([](uint32_t x) { return widen_f16(x); });
    if (from == Type::bf16) return vectorised([](uint32_t x) { return widen_bf16(x); });
    if (from == Type::s32) return vectorised([](int32_t x) { return static_cast<float>(x); });
    if (from == Type::s16) return vectorised([](int16_t x) { return static_cast<float>(x); });
    if (from == Type::f64) return vectorised([](double x) { return static_cast<float>(x); });
  } else if (from == Type::f32) {
    if (to == Type::f16) return vectorised([](float x) { return round_to_f16(x); });
    if (to == Type::bf16) return vectorised([](float x) { return round_to_bf16(x); });
    if (to == Type::f64) return vectorised([](float x) { return double{x}; });
    if (to == Type::f16x2) {
      return vectorised([](float a, float b) { return round_to_f16(a) << 16 | round_to_f16(b); });
    }
    if (to == Type::bf16x2) {
      return vectorised([](float a, float b) { return round_to_bf16(a) << 16 | round_to_bf16(b); });
    }
  }
  return convert_any;
}

// d = (c << 2 n) | (a << n) | b, with a and b clamped to n bits.
void decode_packing(Decoder& decoder) {
  decoder.require(decoder.take("sat"));
  const Type type =
      decoder.take_type({Type::u4, Type::s4, Type::u8, Type::s8, Type::u16, Type::s16});
  decoder.take_type({Type::s32});
  const Register result = decoder.write(Type::b32);
  const RegisterList operands = {
      decoder.read(Type::s32), decoder.read(Type::s32),
      decoder.take("b32") ? decoder.read(Type::b32) : decoder.constant(0, Type::b32)};
  decoder
      .emit(lanewise([](int32_t a, int32_t b, uint32_t c, const Instruction& pack) {
              const int bits = bits_of(pack.type);
              const auto field = [&](int32_t x) {
                return clamped_to(pack.type, x) & low_bits(bits);
              };
              return static_cast<uint32_t>((uint64_t{c} << bits | field(a)) << bits | field(b));
            }),
            {result}, operands)
      .type = type;
}

void decode_conversion(Decoder& decoder) {
  if (decoder.take("pack")) return decode_packing(decoder);
  const Type to = decoder.take_type();
  const Type from = decoder.take_type();
  decoder.require(bits_of(to) >= 8 && bits_of(from) >= 8 && elements_in(from) <= elements_in(to));
  const Register result = decoder.write(to);
  RegisterList operands = {decoder.read(from)};
  if (elements_in(to) > elements_in(from)) operands.push_back(decoder.read(from));
  const bool saturate = decoder.take("sat");
  if (!is_float(to) && !is_float(from) && !saturate) {
    decoder.require(elements_in(to) == 1);
    return decoder.emit_conversion(result, operands[0], from);
  }
  const std::optional<Round> to_integer = decoder.take_rounding(true);
  Instruction& cvt = decoder.emit(convert_any, {result}, operands);
  cvt.type = to;
  cvt.from = from;
  cvt.round = to_integer ? *to_integer : decoder.take_rounding().value_or(Round::nearest_even);
  cvt.mode = (to_integer ? kToInteger : 0) | (decoder.take("satfinite") ? kStaysFinite : 0);
  cvt.saturate = saturate;
  cvt.flush = decoder.take("ftz");
  cvt.relu = decoder.take("relu");
  if (cvt.round != Round::nearest_even || cvt.mode != 0 || cvt.flush || cvt.relu) return;
  if (!saturate) {
    cvt.run = common_conversion(to, from);
  } else if (to == Type::f32 && from == to) {
    cvt.run = vectorised([](float x) { return saturated(x); });
  }
}

void pack_parts(Warp& warp, const Instruction& mov, Mask lanes) {
  const int bits = bits_of(mov.from);
  for_each_lane(lanes, [&](int lane) {
    uint64_t whole = 0;
    for (int i = 1; i < mov.slot_count; ++i) {
      whole |= (warp.get<uint32_t>(mov.slots[i], lane) & low_bits(bits)) << (i - 1) * bits;
    }
    warp.set_bits(mov.type, mov.slots[0], lane, whole);
  });
}

Type part_type(Decoder& decoder, Type whole, size_t parts) {
  const size_t bits = bits_of(whole) / parts;
  decoder.require((parts == 2 || parts == 4) && bits >= 8);
  return bits == 32 ? Type::b32 : bits == 16 ? Type::b16 : Type::b8;
}

void decode_move(Decoder& decoder) {
  const Type type = decoder.take_type();
  const std::span<const ptx::Operand> to = decoder.parts();
  const std::span<const ptx::Operand> from = decoder.parts();
  if (to.size() > 1) {
    decoder.require(from.size() == 1);
    const Type part = part_type(decoder, type, to.size());
    const Register whole = decoder.read(from[0], type);
    const Handler extract = with_word(type, []<class T>(T) {
      return vectorised(
          [](T x, const Instruction& mov) { return static_cast<uint32_t>(x >> mov.mode); });
    });
    for (size_t i = 0; i < to.size(); ++i) {
      decoder.emit(extract, {decoder.write(to[i], part)}, {whole}).mode = i * bits_of(part);
    }
  } else if (from.size() > 1) {
    const Type part = part_type(decoder, type, from.size());
    RegisterList parts;
    for (const ptx::Operand& each : from) parts.push_back(decoder.read(each, part));
    const Handler two_halves =
        vectorised([](uint16_t low, uint32_t high) -> uint32_t { return high << 16 | low; });
    Instruction& mov =
        decoder.emit(part == Type::b16 && parts.size() == 2 ? two_halves : pack_parts,
                     {decoder.write(to[0], type)}, parts);
    mov.type = type;
    mov.from = part;
  } else {
    decoder.emit_move(decoder.write(to[0], type), decoder.read(from[0], type));
  }
}

}  // namespace

Handler integer_conversion(Type from, int register_bits) {
  const auto make = [&]<class T>(T) {
    return register_bits == 64 ? vectorised([](T x) { return static_cast<uint64_t>(x); })
                               : vectorised([](T x) { return static_cast<uint32_t>(x); });
  };
  if (bits_of(from) > 8) return with_integer(from, make);
  return is_signed(from) ? make(int8_t{}) : make(uint8_t{});
}

void add_conversion_opcodes(OpcodeTable& table) {
  table["mov"] = decode_move;
  table["cvt"] = decode_conversion;
}

}  // namespace plumbline::emulator
