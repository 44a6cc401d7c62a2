#include <cmath>

#include "kernels/emulator/instructions/accessor.h"
#include "kernels/emulator/instructions/handlers.h"

namespace plumbline::emulator {
namespace {

uint64_t reduced_floats(Reduction reduction, Type type, uint64_t before, uint64_t operand) {
  const double a = decode_float(type, before);
  const double b = decode_float(type, operand);
  return encode_float(type, reduction == Reduction::add   ? a + b
                            : reduction == Reduction::min ? std::fmin(a, b)
                                                          : std::fmax(a, b));
}

// Its slots: `count` results, as many operands, the address, and for cas the new value.
void atomic(Warp& warp, const Instruction& instruction, Mask lanes) {
  const auto reduction = static_cast<Reduction>(instruction.mode);
  const Type type = instruction.type;
  const int count = instruction.count;
  const int bytes = bytes_of(type);
  const Slot* operands = instruction.slots + count;
  before_strong_write(warp, instruction);
  Accessor accessor(warp, instruction, instruction.space, count * bytes);
  bool changed = false;
  for_each_lane(lanes, [&](int lane) {
    const uint64_t address = accessor.address(operands[count], lane);
    std::array<std::byte, 16> memory;
    std::memcpy(memory.data(), accessor.read(lane, address), count * bytes);
    for (int i = 0; i < count; ++i) {
      uint64_t before = 0;
      std::memcpy(&before, &memory[i * bytes], bytes);
      const uint64_t operand = warp.get_bits(type, operands[i], lane) & low_bits(8 * bytes);
      uint64_t after = before;
      if (reduction != Reduction::cas) {
        after = reduced(reduction, type, before, operand);
      } else if (before == operand) {
        after = warp.get_bits(type, operands[count + 1], lane);
      }
      changed |= after != before;
      std::memcpy(&memory[i * bytes], &after, bytes);
      warp.set_bits(type, instruction.slots[i], lane, before);
    }
    accessor.write(lane, address, memory.data());
  });
  accessor.finish();
  after_strong_read(warp, instruction);
  if (!changed || reduction == Reduction::cas) warp.note_poll();
}

void decode_atomic(Decoder& decoder, bool returns) {
  const Space space = decoder.take_space();
  const Reduction reduction = take_reduction(decoder);
  const Type type = decoder.take_type();
  const int count = 1 << (1 + decoder.take_one({"v2", "v4", "v8"}));
  decoder.require(bits_of(element_of(type)) >= 16 && count * bytes_of(type) <= 16 &&
                  space <= Space::shared && (!is_float(type) || reduction <= Reduction::max));
  RegisterList results(count);
  for (Register& result : results) result = decoder.temporary(type);
  if (returns) results = decoder.write_vector(type, count);
  const auto [base, offset] = decoder.address(space);
  RegisterList operands = decoder.read_vector(type, count);
  operands.push_back(base);
  if (reduction == Reduction::cas) operands.push_back(decoder.read(type));
  Instruction& instruction = decoder.emit(atomic, results, operands);
  instruction.space = space;
  instruction.offset = offset;
  instruction.type = type;
  instruction.count = count;
  instruction.mode = static_cast<uint8_t>(reduction);
  ignore_cache_hints(decoder);
  take_ordering(decoder, instruction);
  if (space != Space::global) {
    instruction.site = decoder.site(Site::Use::strong, count * bytes_of(type));
  }
  decoder.program.may_await_other_blocks |= returns && space != Space::shared && !is_float(type);
}

}  // namespace

Reduction take_reduction(Decoder& decoder) {
  decoder.take("noftz");
  return static_cast<Reduction>(
      decoder.need_one({"add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"}));
}

uint64_t reduced(Reduction reduction, Type type, uint64_t before, uint64_t operand) {
  if (is_float(type) && elements_in(type) == 2) {
    return reduced_floats(reduction, element_of(type), before, operand) |
           reduced_floats(reduction, element_of(type), before >> 16, operand >> 16) << 16;
  }
  if (is_float(type)) return reduced_floats(reduction, type, before, operand);
  const bool is_less =
      is_signed(type) ? extended(type, before) < extended(type, operand) : before < operand;
  switch (reduction) {
    case Reduction::add:
      return (before + operand) & low_bits(bits_of(type));
    case Reduction::min:
      return is_less ? before : operand;
    case Reduction::max:
      return is_less ? operand : before;
    case Reduction::bit_and:
      return before & operand;
    case Reduction::bit_or:
      return before | operand;
    case Reduction::bit_xor:
      return before ^ operand;
    case Reduction::inc:
      return is_less ? before + 1 : 0;
    case Reduction::dec:
      return before == 0 || before > operand ? operand : before - 1;
    default:
      return operand;
  }
}

void add_atomic_opcodes(OpcodeTable& table) {
  table["atom"] = [](Decoder& decoder) { decode_atomic(decoder, true); };
  table["red"] = [](Decoder& decoder) { decode_atomic(decoder, false); };
}

}  // namespace plumbline::emulator
