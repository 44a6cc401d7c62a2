// Instructions by which the lanes of a member mask exchange values. All have the same slots.

#include <fmt/format.h>

#include "kernels/emulator/instructions/accessor.h"
#include "kernels/emulator/instructions/handlers.h"

namespace plumbline::emulator {
namespace {

enum CollectiveSlot : uint8_t { kResult, kFlag, kMembers, kValue, kSource, kBounds };

struct Exchange {
  std::array<uint64_t, kLanes> values;
  Mask present = 0;
};

struct Answer {
  uint64_t result;
  bool flag;
};

// `members` are the lanes of this lane's mask that took part.
using Answerer = Answer (*)(Warp&, const Instruction&, const Exchange&, int lane, Mask members);

template <Answerer kAnswer>
void collective(Warp& warp, const Instruction& instruction, Mask lanes) {
  Mask needed = 0;
  for_each_lane(lanes, [&](int lane) {
    const auto members = warp.get<Mask>(instruction.slots[kMembers], lane);
    needed |= members;
    if ((members >> lane & 1) != 0) return;
    warp.accessing_lane = lane;
    throw Fault(fmt::format("lane {} is not in its own member mask, {:#010x}", lane, members));
  });
  const std::span<const Warp::Party> parties = warp.meet(instruction, lanes, needed);
  Exchange exchange;
  for (const Warp::Party& party : parties) {
    const Instruction& own = *party.instruction;
    exchange.present |= party.lanes;
    for_each_lane(party.lanes, [&](int lane) {
      exchange.values[lane] = own.from == Type::pred
                                  ? uint64_t{warp.get<bool>(own.slots[kValue], lane)}
                                  : warp.get_bits(own.from, own.slots[kValue], lane);
    });
  }
  for (const Warp::Party& party : parties) {
    const Instruction& own = *party.instruction;
    Mask flags = 0;
    for_each_lane(party.lanes, [&](int lane) {
      const Mask members = warp.get<Mask>(own.slots[kMembers], lane) & exchange.present;
      const Answer answer = kAnswer(warp, own, exchange, lane, members);
      warp.set_bits(Type::b32, own.slots[kResult], lane, answer.result);
      flags |= static_cast<Mask>(answer.flag) << lane;
    });
    warp.set_predicate(own.slots[kFlag], party.lanes, flags);
  }
}

// The bounds have the last lane of a segment in their low byte, and in the next a mask of the bits
// that number the segments.
Answer shuffle(Warp& warp, const Instruction& instruction, const Exchange& exchange, int lane,
               Mask members) {
  const int given = warp.get<int>(instruction.slots[kSource], lane) & 31;
  const int bounds = warp.get<int>(instruction.slots[kBounds], lane);
  const int segment = bounds >> 8 & 31;
  const int limit = (lane & segment) | (bounds & 31 & ~segment);
  const int source = std::array{lane - given, lane + given, lane ^ given,
                                (lane & segment) | (given & ~segment)}[instruction.mode];
  if (instruction.mode == 0 ? source < limit : source > limit)
    return {exchange.values[lane], false};
  if ((members >> source & 1) != 0) return {exchange.values[source], true};
  return {0x01010101U * warp.cluster.undefined.fill(instruction.site, source), true};
}

Mask lanes_with(const Exchange& exchange, Mask members, uint64_t value) {
  Mask found = 0;
  for_each_lane(members, [&](int lane) { found |= Mask{exchange.values[lane] == value} << lane; });
  return found;
}

Answer vote(Warp& /*warp*/, const Instruction& instruction, const Exchange& exchange, int /*lane*/,
            Mask members) {
  const Mask ayes = lanes_with(exchange, members, 1);
  return {ayes, std::array{ayes == members, ayes != 0, ayes == members || ayes == 0,
                           false}[instruction.mode]};
}

Answer match(Warp& /*warp*/, const Instruction& instruction, const Exchange& exchange, int lane,
             Mask members) {
  const Mask same = lanes_with(exchange, members, exchange.values[lane]);
  return {instruction.mode == 0 || same == members ? same : 0, same == members};
}

Answer reduce_lanes(Warp& /*warp*/, const Instruction& instruction, const Exchange& exchange,
                    int /*lane*/, Mask members) {
  uint64_t total = exchange.values[std::countr_zero(members) % kLanes];
  for_each_lane(members & (members - 1), [&](int other) {
    total = reduced(static_cast<Reduction>(instruction.mode), instruction.from, total,
                    exchange.values[other]);
  });
  return {total, false};
}

Answer elect(Warp& /*warp*/, const Instruction& /*instruction*/, const Exchange& /*exchange*/,
             int lane, Mask members) {
  return {static_cast<uint64_t>(std::countr_zero(members)), lane == std::countr_zero(members)};
}

void warp_barrier(Warp& warp, const Instruction& instruction, Mask lanes) {
  Mask needed = 0;
  for_each_lane(lanes, [&](int lane) { needed |= warp.get<Mask>(instruction.slots[0], lane); });
  if ((lanes & ~needed) != 0) throw Fault("a lane is not in its own member mask");
  warp.meet(instruction, lanes, needed);
}

// Decodes `d|p`, `values` operands of the type, and the mask.
Instruction& emit_collective(Decoder& decoder, Handler handler, Type type, int values,
                             bool only_flag = false) {
  decoder.require(decoder.take("sync"));
  const std::span<const ptx::Operand> given = decoder.parts();
  RegisterList results = {decoder.temporary(Type::b32), decoder.temporary(Type::pred)};
  decoder.require(given.size() <= 2);
  if (!only_flag) results[kResult] = decoder.write(given.front(), Type::b32);
  if (only_flag || given.size() == 2) results[kFlag] = decoder.write(given.back(), Type::pred);
  RegisterList operands(1 + std::max(values, 1), decoder.constant(0, type));
  for (int i = 0; i < values; ++i) operands[1 + i] = decoder.read(type);
  operands[0] = decoder.read(Type::b32);
  Instruction& instruction = decoder.emit(handler, results, operands);
  instruction.from = type;
  return instruction;
}

}  // namespace

void decode_warp_barrier(Decoder& decoder) {
  decoder.require(decoder.take("sync"));
  decoder.emit(warp_barrier, {}, {decoder.read(Type::b32)});
}

void add_warp_opcodes(OpcodeTable& table) {
  table["shfl"] = [](Decoder& decoder) {
    Instruction& instruction =
        emit_collective(decoder, collective<shuffle>, decoder.take_type({Type::b32}), 3);
    instruction.mode = decoder.need_one({"up", "down", "bfly", "idx"});
    instruction.site = decoder.site(Site::Use::shuffle, 16);
  };
  table["vote"] = [](Decoder& decoder) {
    const int mode = decoder.need_one({"all", "any", "uni", "ballot"});
    decoder.take_type({mode == 3 ? Type::b32 : Type::pred});
    emit_collective(decoder, collective<vote>, Type::pred, 1, mode != 3).mode = mode;
  };
  table["match"] = [](Decoder& decoder) {
    const int mode = decoder.need_one({"any", "all"});
    emit_collective(decoder, collective<match>, decoder.take_type({Type::b32, Type::b64}), 1).mode =
        mode;
  };
  table["redux"] = [](Decoder& decoder) {
    const auto mode = static_cast<uint8_t>(take_reduction(decoder));
    const Type type = decoder.take_type({Type::b32, Type::u32, Type::s32});
    emit_collective(decoder, collective<reduce_lanes>, type, 1).mode = mode;
  };
  table["elect"] = [](Decoder& decoder) {
    emit_collective(decoder, collective<elect>, Type::b32, 0);
  };
  table["activemask"] = [](Decoder& decoder) {
    const Handler handler = [](Warp& warp, const Instruction& instruction, Mask lanes) {
      for_each_lane(lanes, [&](int lane) { warp.words<Mask>(instruction.slots[0])[lane] = lanes; });
    };
    decoder.emit_plain(handler, decoder.take_type({Type::b32}), 0);
  };
}

}  // namespace plumbline::emulator
