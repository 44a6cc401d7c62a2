#include <algorithm>

#include "kernels/emulator/instructions/lanewise.h"

namespace plumbline::emulator {
namespace {

void emit_typed(Decoder& decoder, Handler handler, Type result, std::initializer_list<Type> types) {
  const Register to = decoder.write(result);
  RegisterList operands;
  for (const Type type : types) operands.push_back(decoder.read(type));
  decoder.emit(handler, {to}, operands).type = *types.begin();
}

template <class Operation>
void decode_logic(Decoder& decoder, uint8_t truth_table) {
  const Type type = decoder.take_type({Type::pred, Type::b16, Type::b32, Type::b64});
  const Handler on_words = with_word(
      type, []<class T>(T) { return vectorised([](T a, T b) -> T { return Operation()(a, b); }); });
  decoder.emit_plain(type == Type::pred ? predicate_logic : on_words, type, 2).mode = truth_table;
}

void decode_not(Decoder& decoder) {
  const Type type = decoder.take_type({Type::pred, Type::b16, Type::b32, Type::b64});
  if (type == Type::pred) {
    const Register to = decoder.write(type);
    const Register from = decoder.read(type);
    decoder.emit(predicate_logic, {to}, {from, from}).mode = kLogicNot;
    return;
  }
  decoder.emit_plain(with_word(type, []<class T>(T) { return vectorised([](T a) { return ~a; }); }),
                     type, 1);
}

// A shift by the width or more leaves only the sign.
void decode_shift(Decoder& decoder, bool left) {
  const Type type = take_integer_type(decoder);
  const Handler to_left = with_word(type, []<class T>(T) {
    return vectorised(
        [](T a, uint32_t by) -> T { return (a << by % (8 * sizeof(T))) & -T{by < 8 * sizeof(T)}; });
  });
  const Handler to_right = with_integer(type, []<class T>(T) {
    return vectorised([](T a, uint32_t by) -> T {
      constexpr uint32_t kLast = 8 * sizeof(T) - 1;
      const T shifted = a >> (by < kLast ? by : kLast);
      return std::is_signed_v<T> || by <= kLast ? shifted : T{0};
    });
  });
  emit_typed(decoder, left ? to_left : to_right, type, {type, Type::u32});
}

template <class T>
T extract_field(T a, uint32_t position, uint32_t length) {
  constexpr uint32_t kBits = 8 * sizeof(T);
  position &= 0xFF;
  length &= 0xFF;
  const auto word = static_cast<uint64_t>(a);
  const uint64_t inside = position < kBits ? low_bits(int(std::min(length, kBits - position))) : 0;
  const bool negative = std::is_signed_v<T> && length > 0 &&
                        (word >> std::min(position + length - 1, kBits - 1) & 1) != 0;
  return static_cast<T>((word >> position % kBits & inside) | (negative ? ~inside : 0));
}

// Each nibble picks one of eight bytes, or with its top bit that byte's sign.
uint32_t permute(uint32_t a, uint32_t b, uint32_t selectors) {
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    const uint32_t byte = ((selectors & 4) != 0 ? b : a) >> (selectors & 3) * 8 & 0xFF;
    result |= ((selectors & 8) != 0 ? (byte >> 7) * 0xFF : byte) << 8 * i;
  }
  return result;
}

void decode_permute(Decoder& decoder) {
  decoder.take_type({Type::b32});
  const int mode = decoder.take_one({"f4e", "b4e", "rc8", "ecl", "ecr", "rc16"});
  const Handler by_mode = lanewise([](uint32_t a, uint32_t b, uint32_t c, const Instruction& by) {
    constexpr uint16_t kSelectors[6][4] = {
        {0x3210, 0x4321, 0x5432, 0x6543}, {0x5670, 0x6701, 0x7012, 0x0123},
        {0x0000, 0x1111, 0x2222, 0x3333}, {0x3210, 0x3211, 0x3222, 0x3333},
        {0x0000, 0x1110, 0x2210, 0x3210}, {0x1010, 0x3232, 0x1010, 0x3232}};
    return permute(a, b, kSelectors[by.mode][c % 4]);
  });
  const Handler plain =
      lanewise([](uint32_t a, uint32_t b, uint32_t c) { return permute(a, b, c); });
  decoder.emit_plain(mode < 0 ? plain : by_mode, Type::b32, 3).mode = mode;
}

// The position of the `offset`th set bit from `base` on, counting down if it is negative.
uint32_t nth_set_bit(uint32_t mask, uint32_t base, int32_t offset) {
  if (offset == 0) return base < 32 && (mask >> base & 1) != 0 ? base : ~0U;
  const int step = offset > 0 ? 1 : -1;
  for (uint32_t at = base; at < 32; at += step) {
    if ((mask >> at & 1) != 0 && (offset -= step) == 0) return at;
  }
  return ~0U;
}

// `saturate` stands for .clamp, as against .wrap.
uint32_t bit_count(uint32_t given, const Instruction& instruction) {
  return instruction.saturate ? std::min(given, 32U) : given % 32;
}

void emit_clamping(Decoder& decoder, Handler handler, int operands, uint8_t mode = 0) {
  Instruction& instruction =
      decoder.emit_plain(handler, decoder.take_type({Type::b32, Type::u32, Type::s32}), operands);
  instruction.saturate = decoder.need_one({"wrap", "clamp"}) == 1;
  instruction.mode = mode;
}

// For an opcode of 32 or 64 bits, with a handler for each.
template <class Make>
auto counting_bits(Make make) {
  return [=](Decoder& decoder) {
    const Type type = decoder.take_type({Type::b32, Type::b64});
    emit_typed(decoder, with_word(type, make), Type::u32, {type});
  };
}

void add_field_opcodes(OpcodeTable& table) {
  table["bfe"] = [](Decoder& decoder) {
    const Type type = decoder.take_type({Type::u32, Type::u64, Type::s32, Type::s64});
    const Handler handler = with_integer(type, []<class T>(T) {
      return lanewise(
          [](T a, uint32_t at, uint32_t length) { return extract_field(a, at, length); });
    });
    emit_typed(decoder, handler, type, {type, Type::u32, Type::u32});
  };
  table["bfi"] = [](Decoder& decoder) {
    const Type type = decoder.take_type({Type::b32, Type::b64});
    const Handler handler = with_word(type, []<class T>(T) {
      return lanewise([](T field, T into, uint32_t at, uint32_t length) -> T {
        if ((at &= 0xFF) >= 8 * sizeof(T)) return into;
        const auto mask = static_cast<T>(low_bits(int(length & 0xFF)) << at);
        return (into & ~mask) | (field << at & mask);
      });
    });
    emit_typed(decoder, handler, type, {type, type, Type::u32, Type::u32});
  };
  table["szext"] = [](Decoder& decoder) {
    emit_clamping(decoder, lanewise([](uint32_t a, uint32_t width, const Instruction& instruction) {
                    width = bit_count(width, instruction);
                    return is_signed(instruction.type)
                               ? static_cast<uint32_t>(extract_field(int32_t(a), 0, width))
                               : extract_field(a, 0, width);
                  }),
                  2);
  };
  table["bmsk"] = [](Decoder& decoder) {
    emit_clamping(decoder,
                  lanewise([](uint32_t at, uint32_t width, const Instruction& instruction) {
                    return static_cast<uint32_t>(low_bits(int(bit_count(width, instruction)))
                                                 << bit_count(at, instruction));
                  }),
                  2);
  };
  table["shf"] = [](Decoder& decoder) {
    emit_clamping(decoder,
                  lanewise([](uint32_t low, uint32_t high, uint32_t by, const Instruction& shift) {
                    by = bit_count(by, shift);
                    return static_cast<uint32_t>((uint64_t{high} << 32 | low) >>
                                                 (shift.mode == 0 ? 32 - by : by));
                  }),
                  3, decoder.need_one({"l", "r"}));
  };
}

void add_search_opcodes(OpcodeTable& table) {
  table["popc"] =
      counting_bits([]<class T>(T) { return lanewise([](T a) { return std::popcount(a); }); });
  table["clz"] =
      counting_bits([]<class T>(T) { return lanewise([](T a) { return std::countl_zero(a); }); });
  table["bfind"] = [](Decoder& decoder) {
    const Type type = decoder.take_type({Type::u32, Type::u64, Type::s32, Type::s64});
    const Handler handler = with_word(type, []<class T>(T) {
      return lanewise([](T a, const Instruction& find) {
        constexpr int kLast = 8 * sizeof(T) - 1;
        if (is_signed(find.type) && a >> kLast != 0) a = ~a;
        return a == 0 ? -1 : find.mode != 0 ? std::countl_zero(a) : kLast - std::countl_zero(a);
      });
    });
    emit_typed(decoder, handler, Type::u32, {type});
    decoder.program.code.back().mode = decoder.take("shiftamt") ? 1 : 0;
  };
  table["fns"] = [](Decoder& decoder) {
    decoder.emit_plain(lanewise([](uint32_t mask, uint32_t base, int32_t n) {
                         return nth_set_bit(mask, base, n);
                       }),
                       decoder.take_type({Type::b32}), 3);
  };
  table["brev"] = [](Decoder& decoder) {
    const Type type = decoder.take_type({Type::b32, Type::b64});
    const Handler handler = with_word(type, []<class T>(T) {
      return lanewise([](T a) {
        T reversed = 0;
        for (size_t i = 0; i < 8 * sizeof(T); ++i) reversed = reversed << 1 | (a >> i & 1);
        return reversed;
      });
    });
    decoder.emit_plain(handler, type, 1);
  };
}

}  // namespace

void predicate_logic(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Mask a = warp.predicate(instruction.slots[1]);
  const Mask b = warp.predicate(instruction.slots[2]);
  const auto row = [&](int index) { return -static_cast<Mask>(instruction.mode >> index & 1); };
  warp.set_predicate(instruction.slots[0], lanes,
                     (~a & ~b & row(0)) | (~a & b & row(1)) | (a & ~b & row(2)) | (a & b & row(3)));
}

void add_bit_opcodes(OpcodeTable& table) {
  table["and"] = [](Decoder& decoder) { decode_logic<std::bit_and<>>(decoder, kLogicAnd); };
  table["or"] = [](Decoder& decoder) { decode_logic<std::bit_or<>>(decoder, kLogicOr); };
  table["xor"] = [](Decoder& decoder) { decode_logic<std::bit_xor<>>(decoder, kLogicXor); };
  table["not"] = decode_not;
  table["shl"] = [](Decoder& decoder) { decode_shift(decoder, true); };
  table["shr"] = [](Decoder& decoder) { decode_shift(decoder, false); };
  table["prmt"] = decode_permute;
  table["cnot"] = [](Decoder& decoder) {
    const Type type = take_integer_type(decoder);
    decoder.emit_plain(
        with_integer(type, []<class T>(T) { return lanewise([](T a) { return T{a == 0}; }); }),
        type, 1);
  };
  table["lop3"] = [](Decoder& decoder) {
    decoder.emit_plain(lanewise([](uint32_t a, uint32_t b, uint32_t c, uint32_t truth_table) {
                         uint32_t result = 0;
                         for (int row = 0; row < 8; ++row) {
                           if ((truth_table >> row & 1) == 0) continue;
                           result |= (row / 4 == 1 ? a : ~a) & (row / 2 % 2 == 1 ? b : ~b) &
                                     (row % 2 == 1 ? c : ~c);
                         }
                         return result;
                       }),
                       decoder.take_type({Type::b32}), 4);
  };
  add_field_opcodes(table);
  add_search_opcodes(table);
}

}  // namespace plumbline::emulator
