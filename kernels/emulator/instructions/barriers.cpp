// Barriers of blocks and clusters, fences, and other instructions that only order things.

#include "kernels/emulator/instructions/accessor.h"
#include "kernels/emulator/instructions/handlers.h"

namespace plumbline::emulator {
namespace {

enum BarrierMode : uint8_t { kSync, kArrive, kReduce };

// After any result come the barrier, its threads and the vote. For .red, `count` is 1 for "or".
void block_barrier(Warp& warp, const Instruction& instruction, Mask lanes) {
  const std::span<const Warp::Party> parties = warp.meet(instruction, lanes, kAllLanes);
  if (parties.empty()) return;
  const Slot* operands = instruction.slots + instruction.written;
  const int first = std::countr_zero(lanes);
  const auto id = warp.get<uint32_t>(operands[0], first);
  for (const auto [at, their_lanes] : parties) {
    if (instruction.aligned && at->place != instruction.place) {
      throw Fault("divergent barrier: other lanes of this warp are at the one at " +
                  warp.cluster.program.line_of(at->place));
    }
    if (at->mode != kReduce) continue;
    NamedBarrier& barrier = warp.block.barriers[id % warp.block.barriers.size()];
    barrier.voters += std::popcount(their_lanes);
    barrier.votes += std::popcount(their_lanes & warp.predicate(at->slots[3]));
  }
  warp.progress.at_barrier.assign(parties.begin(), parties.end());
  warp.block.arrive(warp, instruction, id, warp.get<int>(operands[1], first),
                    instruction.mode != kArrive);
}

void cluster_arrive(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (!warp.meet(instruction, lanes, kAllLanes).empty()) warp.cluster.arrive(warp);
}

void cluster_wait(Warp& warp, const Instruction& /*instruction*/, Mask lanes) {
  if (!warp.cluster.has_opened_for(warp)) warp.retry(lanes, Warp::Wait::cluster);
}

void decode_barrier(Decoder& decoder, bool aligned) {
  if (decoder.take("warp")) return decode_warp_barrier(decoder);
  aligned |= decoder.take("aligned");
  if (decoder.take("cluster")) {
    decoder.ignore({"release", "acquire", "relaxed"});
    decoder.emit(decoder.need_one({"arrive", "wait"}) == 0 ? cluster_arrive : cluster_wait, {}, {});
    return;
  }
  decoder.take("cta");
  const int mode = decoder.need_one({"sync", "arrive", "red"});
  const int reduction = mode == kReduce ? decoder.need_one({"and", "or", "popc"}) : 0;
  const Type type =
      mode == kReduce ? decoder.take_type({reduction == 2 ? Type::u32 : Type::pred}) : Type::u32;
  const RegisterList results = mode == kReduce ? RegisterList{decoder.write(type)} : RegisterList{};
  std::vector<const ptx::Operand*> given = {&decoder.operand()};
  while (decoder.has_operand()) given.push_back(&decoder.operand());
  const size_t numbers = given.size() - results.size();
  decoder.require(numbers == 1 || numbers == 2);
  RegisterList operands = {
      decoder.read(*given[0], Type::u32),
      numbers == 2 ? decoder.read(*given[1], Type::u32) : decoder.constant(0, Type::u32)};
  if (mode == kReduce) operands.push_back(decoder.read(*given.back(), Type::pred));
  Instruction& instruction = decoder.emit(block_barrier, results, operands);
  instruction.mode = mode;
  instruction.count = reduction;
  instruction.type = type;
  instruction.aligned = aligned;
}

void fence_proxy(Warp& warp, const Instruction& /*instruction*/, Mask /*lanes*/) {
  warp.release(warp.block.shared.fenced);
}

void decode_fence(Decoder& decoder) {
  if (decoder.take("proxy")) {
    if (decoder.take("async") && !decoder.take("global")) decoder.emit(fence_proxy, {}, {});
    decoder.take_space();
    if (decoder.take_one({"alias", "tensormap::generic"}) >= 0) {
      while (decoder.has_operand()) decoder.operand();
    }
  } else if (!decoder.take("mbarrier_init")) {
    decoder.program.has_fences = true;
  }
  decoder.ignore({"sc", "acq_rel", "acquire", "release", "cta", "cluster", "gpu", "gl", "sys"});
}

}  // namespace

void add_barrier_opcodes(OpcodeTable& table) {
  table["bar"] = [](Decoder& decoder) { decode_barrier(decoder, true); };
  table["barrier"] = [](Decoder& decoder) { decode_barrier(decoder, false); };
  table["fence"] = table["membar"] = decode_fence;
  table["nanosleep"] = [](Decoder& decoder) {
    decoder.emit([](Warp& warp, const Instruction&, Mask) { warp.note_poll(); }, {},
                 {decoder.read(decoder.take_type({Type::u32}))});
  };
  table["griddepcontrol"] = [](Decoder& decoder) {
    if (decoder.need_one({"launch_dependents", "wait"}) == 0) return;
    decoder.emit([](Warp& warp, const Instruction&,
                    Mask) { warp.clock[warp.cluster.previous_kernel_agent()] = 1; },
                 {}, {});
  };
  table["setmaxnreg"] = [](Decoder& decoder) {
    decoder.need_one({"inc", "dec"});
    decoder.ignore({"sync", "aligned", "u32"});
    const int64_t count = decoder.integer();
    decoder.require(count >= 24 && count <= 256 && count % 8 == 0);
  };
}

}  // namespace plumbline::emulator
