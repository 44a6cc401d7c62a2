#include <algorithm>

#include "kernels/emulator/instructions/lanewise.h"

namespace plumbline::emulator {
namespace {

using Exact = __int128_t;

Exact exact_operand(Warp& warp, const Instruction& instruction, Type type, int index, int lane) {
  const uint64_t bits = warp.get_bits(type, instruction.slots[instruction.written + index], lane);
  return is_signed(type) ? Exact{extended(type, bits)} : Exact{bits & low_bits(bits_of(type))};
}

// The rarer forms of addition and multiplication: (a b >> offset) + c + carry. Its operands are
// a and b of type `from`, c of `type`, and the carry; it writes the sum and the new carry. With
// `mode`, the first term is subtracted.
void exact_sum(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Type type = instruction.type;
  for_each_lane(lanes, [&](int lane) {
    const auto factor = [&](int index) {
      const Exact value = exact_operand(warp, instruction, instruction.from, index, lane);
      if (instruction.count != 24) return value;
      return is_signed(type) ? Exact{static_cast<int32_t>(value << 8) >> 8} : value & 0xFFFFFF;
    };
    const auto product = static_cast<Exact>(static_cast<__uint128_t>(factor(0)) * factor(1));
    Exact term = product >> instruction.offset;
    Exact addend = exact_operand(warp, instruction, type, 2, lane);
    if (!instruction.saturate) {
      term &= low_bits(bits_of(type));
      addend &= low_bits(bits_of(type));
    }
    term += warp.get<uint32_t>(instruction.slots[5], lane);
    Exact sum = instruction.mode != 0 ? addend - term : addend + term;
    if (instruction.saturate) sum = std::clamp<Exact>(sum, INT32_MIN, INT32_MAX);
    warp.set_bits(type, instruction.slots[0], lane, static_cast<uint64_t>(sum));
    warp.set_bits(Type::u32, instruction.slots[1], lane, sum >> bits_of(type) != 0 ? 1 : 0);
  });
}

Type doubled(Type type) {
  if (is_signed(type)) return bits_of(type) == 16 ? Type::s32 : Type::s64;
  return bits_of(type) == 16 ? Type::u32 : Type::u64;
}

struct SumForm {
  bool multiplies = false, adds = true, subtracts = false;
  bool takes_carry = false;
  bool has_24_bits = false;
};

Handler common_sum(const SumForm& form, Type type, bool wide) {
  if (wide) {
    if (bits_of(type) != 32) return nullptr;
    const auto make = [&]<class T, class Wide>(T, Wide) {
      return form.adds ? vectorised([](T a, T b, uint64_t c) { return Wide{a} * b + c; })
                       : vectorised([](T a, T b) { return Wide{a} * b; });
    };
    return is_signed(type) ? make(int32_t{}, int64_t{}) : make(uint32_t{}, uint64_t{});
  }
  return with_word(type, [&]<class T>(T) {
    if (form.subtracts) return vectorised([](T a, T b) { return a - b; });
    if (!form.multiplies) return integer_addition(type);
    return form.adds ? vectorised([](T a, T b, T c) { return a * b + c; })
                     : vectorised([](T a, T b) { return a * b; });
  });
}

void decode_sum(Decoder& decoder, const SumForm& form, Type type) {
  decoder.require(is_scalar_integer(type));
  const int part = form.multiplies ? decoder.need_one({"lo", "hi", "wide"}) : 0;
  const bool wide = part == 2;
  decoder.require(!wide || bits_of(type) < 64);
  const bool gives_carry = decoder.take("cc");
  const bool saturate = decoder.take("sat");
  const Type sum_type = wide ? doubled(type) : type;
  const Register sum = decoder.write(sum_type);
  RegisterList operands = {decoder.read(type), decoder.read(type)};
  if (form.multiplies && form.adds) operands.push_back(decoder.read(sum_type));

  if (part != 1 && !gives_carry && !saturate && !form.takes_carry && !form.has_24_bits) {
    if (const Handler handler = common_sum(form, type, wide)) {
      decoder.emit(handler, {sum}, operands);
      return;
    }
  }
  if (!form.multiplies) operands = {operands[1], decoder.constant(1, type), operands[0]};
  if (!form.adds) operands.push_back(decoder.constant(0, sum_type));
  operands.push_back(form.takes_carry ? decoder.carry() : decoder.constant(0, Type::u32));
  Instruction& instruction = decoder.emit(
      exact_sum, {sum, gives_carry ? decoder.carry() : decoder.temporary(Type::u32)}, operands);
  instruction.type = sum_type;
  instruction.from = type;
  instruction.offset = part != 1 ? 0 : form.has_24_bits ? 16 : bits_of(type);
  instruction.count = form.has_24_bits ? 24 : 0;
  instruction.mode = form.subtracts ? 1 : 0;
  instruction.saturate = saturate;
}

// Neither a zero divisor nor overflow traps on a GPU. A double holds 32-bit quotients closely
// enough, and is faster.
template <bool kRemainder>
Handler division(Type type) {
  return with_integer(type, []<class T>(T) {
    constexpr auto kDivide = [](T a, T b) -> T {
      const bool is_special = b == 0 || (std::is_signed_v<T> && b == T(-1));
      const T divisor = is_special ? T{1} : b;
      T quotient = 0;
      if constexpr (sizeof(T) == 4 && std::is_signed_v<T>) {
        quotient = static_cast<T>(static_cast<double>(a) / divisor);
      } else {
        quotient = a / divisor;
      }
      if (kRemainder) return b == 0 ? T(-1) : a - quotient * divisor;
      return b == 0 ? T(-1) : is_special ? static_cast<T>(-static_cast<Word<T>>(a)) : quotient;
    };
    return std::is_same_v<T, int32_t> ? vectorised(kDivide) : lanewise(kDivide);
  });
}

// On two 16-bit halves. `mode` is 0 to add, 1 for the lesser and 2 for the greater.
uint32_t on_halves(uint32_t a, uint32_t b, const Instruction& instruction) {
  uint32_t result = 0;
  for (const int shift : {0, 16}) {
    const int64_t x = extended(element_of(instruction.type), a >> shift);
    const int64_t y = extended(element_of(instruction.type), b >> shift);
    const int64_t half = std::array{x + y, std::min(x, y), std::max(x, y)}[instruction.mode];
    result |= (instruction.relu && half < 0 ? 0 : half & 0xFFFF) << shift;
  }
  return result;
}

void decode_dot(Decoder& decoder, int terms) {
  const int first_byte = terms == 2 ? 2 * decoder.need_one({"lo", "hi"}) : 0;
  const bool a_signed = is_signed(decoder.take_type({Type::u32, Type::s32}));
  const bool b_signed = is_signed(decoder.take_type({Type::u32, Type::s32}));
  Instruction& instruction =
      decoder.emit_plain(lanewise([](uint32_t a, uint32_t b, uint32_t sum, const Instruction& dot) {
                           for (int i = 0; i < dot.count; ++i) {
                             sum += extended(dot.type, a >> i * bits_of(dot.type)) *
                                    extended(dot.from, b >> (dot.mode + i) * 8);
                           }
                           return sum;
                         }),
                         Type::u32, 3);
  instruction.type = terms == 2 ? (a_signed ? Type::s16 : Type::u16)
                     : a_signed ? Type::s8
                                : Type::u8;
  instruction.from = b_signed ? Type::s8 : Type::u8;
  instruction.count = terms;
  instruction.mode = first_byte;
  instruction.flops = 2 * terms;
}

// The one video instruction that these chips have; compilers spell the others out.
void decode_byte_differences(Decoder& decoder) {
  decoder.take_type({Type::u32, Type::s32});
  const Type type = decoder.take_type({Type::u32, Type::s32});
  decoder.take_type({type});
  const Handler handler = lanewise([](uint32_t a, uint32_t b, uint32_t c, const Instruction& own) {
    uint32_t result = own.mode != 0 ? c : 0;
    for (int shift = 0; shift < 32; shift += 8) {
      const auto distance =
          std::abs(extended(own.from, a >> shift) - extended(own.from, b >> shift));
      result += distance << (own.mode != 0 ? 0 : shift);
    }
    return result;
  });
  Instruction& instruction = decoder.emit_plain(handler, Type::u32, 3);
  instruction.from = is_signed(type) ? Type::s8 : Type::u8;
  instruction.mode = decoder.take("add") ? 1 : 0;
}

void decode_extremum(Decoder& decoder, bool greater, Type type) {
  if (decoder.take("relu")) {
    decoder.require(type == Type::s32);
    decoder
        .emit_plain(lanewise([](int32_t a, int32_t b, const Instruction& instruction) {
                      return std::max(instruction.mode != 0 ? std::max(a, b) : std::min(a, b), 0);
                    }),
                    type, 2)
        .mode = greater ? 1 : 0;
    return;
  }
  decoder.emit_plain(with_integer(type,
                                  [&]<class T>(T) {
                                    return greater
                                               ? vectorised([](T a, T b) { return a > b ? a : b; })
                                               : vectorised([](T a, T b) { return a < b ? a : b; });
                                  }),
                     type, 2);
}

}  // namespace

Handler integer_addition(Type type) {
  return with_word(type, []<class T>(T) { return vectorised([](T a, T b) { return a + b; }); });
}

void decode_integer_arithmetic(Decoder& decoder, std::string_view opcode, Type type) {
  if (elements_in(type) == 2) {
    decoder.require(opcode == "add" || opcode == "min" || opcode == "max");
    Instruction& instruction = decoder.emit_plain(
        lanewise([](uint32_t a, uint32_t b, const Instruction& on) { return on_halves(a, b, on); }),
        type, 2);
    instruction.mode = opcode == "add" ? 0 : opcode == "min" ? 1 : 2;
    instruction.relu = decoder.take("relu");
    return;
  }
  decoder.require(is_scalar_integer(type));
  if (opcode == "div") {
    decoder.emit_plain(division<false>(type), type, 2);
  } else if (opcode == "min" || opcode == "max") {
    decode_extremum(decoder, opcode == "max", type);
  } else if (opcode == "neg") {
    decoder.emit_plain(
        with_word(type, []<class T>(T) { return vectorised([](T a) { return -a; }); }), type, 1);
  } else if (opcode == "abs") {
    decoder.emit_plain(with_integer(type,
                                    []<class T>(T) {
                                      return lanewise([](T a) {
                                        return a > 0 ? static_cast<Word<T>>(a)
                                                     : -static_cast<Word<T>>(a);
                                      });
                                    }),
                       type, 1);
  } else {
    decode_sum(
        decoder,
        {.multiplies = opcode[0] == 'm', .adds = opcode != "mul", .subtracts = opcode == "sub"},
        type);
  }
}

void add_integer_opcodes(OpcodeTable& table) {
  const auto sum = [](SumForm form) {
    return [form](Decoder& decoder) { decode_sum(decoder, form, decoder.take_type()); };
  };
  table["addc"] = sum({.takes_carry = true});
  table["subc"] = sum({.subtracts = true, .takes_carry = true});
  table["madc"] = sum({.multiplies = true, .takes_carry = true});
  table["mul24"] = sum({.multiplies = true, .adds = false, .has_24_bits = true});
  table["mad24"] = sum({.multiplies = true, .has_24_bits = true});
  table["dp4a"] = [](Decoder& decoder) { decode_dot(decoder, 4); };
  table["dp2a"] = [](Decoder& decoder) { decode_dot(decoder, 2); };
  table["vabsdiff4"] = decode_byte_differences;
  table["rem"] = [](Decoder& decoder) {
    const Type type = take_integer_type(decoder);
    decoder.emit_plain(division<true>(type), type, 2);
  };
  table["sad"] = [](Decoder& decoder) {
    const Type type = take_integer_type(decoder);
    decoder.emit_plain(with_integer(type,
                                    []<class T>(T) {
                                      return lanewise([](T a, T b, Word<T> c) {
                                        return c + std::max(a, b) - std::min(a, b);
                                      });
                                    }),
                       type, 3);
  };
}

}  // namespace plumbline::emulator
