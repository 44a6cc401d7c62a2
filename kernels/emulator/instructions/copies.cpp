// cp.async, as Ampere has it.

#include <fmt/format.h>

#include "kernels/emulator/instructions/accessor.h"
#include "kernels/emulator/instructions/handlers.h"

namespace plumbline::emulator {
namespace {

// Its slots: the shared address, the global one, and how many of the `count` bytes are read. The
// rest become zeros.
void copy_async(Warp& warp, const Instruction& instruction, Mask lanes) {
  const uint32_t bytes = instruction.count;
  Accessor source(warp, instruction, Space::global, bytes);
  LaneAddresses targets;
  for_each_lane(lanes, [&](int lane) {
    warp.accessing_lane = lane;
    const auto present = warp.get<uint32_t>(instruction.slots[2], lane);
    if (present > bytes) throw Fault(fmt::format("a copy of {} bytes reads {}", bytes, present));
    std::array<std::byte, 16> data{};
    if (present > 0) {
      const uint64_t from = source.address(instruction.slots[1], lane);
      std::memcpy(data.data(), source.read_global_part(lane, from, present), present);
    }
    targets[lane] = warp.get<uint32_t>(instruction.slots[0], lane);
    warp.block.shared.write(
        warp.actor(instruction, lane, warp.copies_agent, warp.progress.copies.open()),
        targets[lane], data.data(), bytes);
  });
  source.finish(true);
  if (Tally* tally = warp.cluster.tally) {
    tally->shared_request(instruction.place, targets, lanes, instruction.count);
  }
}

void decode_plain_copy(Decoder& decoder) {
  decoder.require(decoder.take_space() == Space::shared && decoder.take_space() == Space::global);
  const Register to = decoder.whole_address(Space::shared);
  const auto [from, offset] = decoder.address(Space::global);
  const int64_t bytes = decoder.integer();
  decoder.require(bytes == 4 || bytes == 8 || bytes == 16);
  Register present = decoder.constant(bytes, Type::u32);
  if (decoder.operands_left() > (decoder.has("L2::cache_hint") ? 1 : 0)) {
    if (decoder.is_predicate(decoder.peek_operand())) {
      const RegisterList choice = {decoder.constant(0, Type::u32), present,
                                   decoder.read(Type::pred)};
      decoder.emit(selection(Type::u32), {present = decoder.temporary(Type::u32)}, choice);
    } else {
      present = decoder.read(Type::u32);
    }
  }
  ignore_cache_hints(decoder);
  Instruction& instruction = decoder.emit(copy_async, {}, {to, from, present});
  instruction.offset = offset;
  instruction.count = bytes;
  instruction.site = decoder.site(Site::Use::copy, instruction.count);
}

// In both, `mode` is 1 for the groups of bulk stores.
CommitGroups& groups_of(Warp& warp, const Instruction& instruction) {
  return instruction.mode == 0 ? warp.progress.copies : warp.progress.bulk_stores;
}

void commit_group(Warp& warp, const Instruction& instruction, Mask lanes) {
  groups_of(warp, instruction).commit(lanes);
}

void await_groups(Warp& warp, const Instruction& instruction, Mask lanes) {
  uint32_t& reached = warp.clock[instruction.mode == 0 ? warp.copies_agent : warp.bulk_agent];
  reached = std::max(reached, groups_of(warp, instruction).retire(lanes, instruction.offset));
}

void decode_copy(Decoder& decoder) {
  decoder.require(decoder.take("async"));
  if (decoder.take("mbarrier")) return decode_copy_arrival(decoder);
  const bool bulk = decoder.take("bulk");
  const int action = decoder.take_one({"commit_group", "wait_all", "wait_group"});
  if (action < 0) return bulk ? decode_bulk_copy(decoder) : decode_plain_copy(decoder);
  if (action <= 1) decoder.emit(commit_group, {}, {}).mode = bulk ? 1 : 0;
  if (action == 0) return;
  decoder.take("read");
  Instruction& wait = decoder.emit(await_groups, {}, {});
  wait.mode = bulk ? 1 : 0;
  wait.offset = action == 1 ? 0 : decoder.integer();
}

}  // namespace

void add_copy_opcodes(OpcodeTable& table) { table["cp"] = decode_copy; }

}  // namespace plumbline::emulator
