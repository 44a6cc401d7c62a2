#include <cmath>

#include "kernels/emulator/instructions/lanewise.h"

namespace plumbline::emulator {
namespace {

// A comparison is the set of outcomes for which it holds.
enum Outcome : uint8_t { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };

template <class T>
bool holds(T a, T b, uint32_t outcomes) {
  const uint32_t outcome = a < b ? kLess : a == b ? kEqual : a > b ? kGreater : kUnordered;
  return (outcome & outcomes) != 0;
}

uint8_t take_comparison(Decoder& decoder) {
  const int by_outcomes = decoder.take_one({"", "lt", "eq", "le", "gt", "ne", "ge", "num", "nan",
                                            "ltu", "equ", "leu", "gtu", "neu", "geu"});
  if (by_outcomes > 0) return by_outcomes;
  return std::array<uint8_t, 4>{kLess, kLess | kEqual, kGreater,
                                kGreater | kEqual}[decoder.need_one({"lo", "ls", "hi", "hs"})];
}

// Of a pair, it compares the half that `count` names.
Handler comparison(Type type, bool flush) {
  if (!is_float(type)) {
    return with_integer(type, []<class T>(T) {
      return vectorised([](T a, T b, const Instruction& by) { return holds(a, b, by.mode); });
    });
  }
  if (type == Type::f32 && !flush) {
    return vectorised([](float a, float b, const Instruction& by) { return holds(a, b, by.mode); });
  }
  return with_word(type, []<class T>(T) {
    return lanewise([](T a, T b, const Instruction& by) {
      const Type element = element_of(by.type);
      const auto value = [&](T bits) {
        const double x = decode_float(element, bits >> 16 * by.count);
        return by.flush && std::abs(x) < (element == Type::f16 ? 0x1p-14 : 0x1p-126) ? 0 : x;
      };
      return holds(value(a), value(b), by.mode);
    });
  });
}

// Decodes `a, b` and an optional predicate to combine with. The second result is the complement,
// or for a pair its high half.
void emit_comparisons(Decoder& decoder, Type type, const RegisterList& results) {
  decoder.require(bits_of(element_of(type)) >= 16 && results.size() <= 2);
  const uint8_t outcomes = take_comparison(decoder);
  const bool flush = decoder.take("ftz");
  const int logic = decoder.take_one({"and", "or", "xor"});
  const RegisterList operands = {decoder.read(type), decoder.read(type)};
  Register other = 0;
  if (logic >= 0)
    decoder.emit_move(other = decoder.temporary(Type::pred), decoder.read(Type::pred));
  for (size_t i = 0; i < results.size(); ++i) {
    const Register compared = logic < 0 ? results[i] : decoder.temporary(Type::pred);
    Instruction& instruction = decoder.emit(comparison(type, flush), {compared}, operands);
    const bool is_pair = elements_in(type) == 2;
    instruction.type = type;
    instruction.mode = i == 1 && !is_pair ? ~outcomes : outcomes;
    instruction.count = is_pair ? i : 0;
    instruction.flush = flush;
    if (logic < 0) continue;
    decoder.emit(predicate_logic, {results[i]}, {compared, other}).mode =
        std::array{kLogicAnd, kLogicOr, kLogicXor}[logic];
  }
}

void decode_set(Decoder& decoder) {
  const Type type = decoder.take_type();
  const Type compared = decoder.take_type();
  decoder.require(bits_of(type) == 16 || bits_of(type) == 32);
  const Register result = decoder.write(type);
  RegisterList halves(elements_in(compared));
  for (Register& half : halves) half = decoder.temporary(Type::pred);
  emit_comparisons(decoder, compared, halves);
  const int bits = bits_of(type) / elements_in(compared);
  const uint64_t yes = is_float(type) ? encode_float(element_of(type), 1) : low_bits(bits);
  const auto select = [&](Register to, uint64_t value, Register condition) {
    decoder.emit(selection(type), {to},
                 {decoder.constant(value, type), decoder.constant(0, type), condition});
    return to;
  };
  if (halves.size() == 1) {
    select(result, yes, halves[0]);
    return;
  }
  decoder.emit(integer_addition(type), {result},
               {select(decoder.temporary(type), yes, halves[0]),
                select(decoder.temporary(type), yes << 16, halves[1])});
}

void decode_test(Decoder& decoder) {
  const int test =
      decoder.need_one({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  const Type type = decoder.take_type({Type::f32, Type::f64});
  const auto make = []<class T>(T) {
    return lanewise([](T x, const Instruction& by) {
      const bool subnormal = std::fpclassify(x) == FP_SUBNORMAL;
      return std::array{std::isfinite(x),
                        std::isinf(x),
                        !std::isnan(x),
                        std::isnan(x),
                        std::isfinite(x) && !subnormal,
                        subnormal}[by.mode];
    });
  };
  const Register result = decoder.write(Type::pred);
  decoder.emit(type == Type::f32 ? make(0.0F) : make(0.0), {result}, {decoder.read(type)}).mode =
      test;
}

}  // namespace

Handler selection(Type type) {
  return with_word(type, []<class T>(T) {
    return vectorised([](T a, T b, bool first) { return (a & -T{first}) | (b & ~-T{first}); });
  });
}

void add_comparison_opcodes(OpcodeTable& table) {
  table["setp"] = [](Decoder& decoder) {
    const Type type = decoder.take_type();
    RegisterList results;
    for (const ptx::Operand& part : decoder.parts()) {
      results.push_back(decoder.write(part, Type::pred));
    }
    emit_comparisons(decoder, type, results);
  };
  table["set"] = decode_set;
  table["testp"] = decode_test;
  table["selp"] = [](Decoder& decoder) {
    const Type type = decoder.take_type();
    decoder.require(bits_of(type) >= 16);
    const Register result = decoder.write(type);
    decoder.emit(selection(type), {result},
                 {decoder.read(type), decoder.read(type), decoder.read(Type::pred)});
  };
  table["slct"] = [](Decoder& decoder) {
    const Type type = decoder.take_type();
    const Type tested = decoder.take_type({Type::s32, Type::f32});
    decoder.require(bits_of(type) >= 16);
    const Register result = decoder.write(type);
    const RegisterList choices = {decoder.read(type), decoder.read(type),
                                  decoder.temporary(Type::pred)};
    decoder
        .emit(comparison(tested, false), {choices[2]},
              {decoder.read(tested), decoder.constant(0, tested)})
        .mode = kGreater | kEqual;
    decoder.emit(selection(type), {result}, choices);
  };
}

}  // namespace plumbline::emulator
