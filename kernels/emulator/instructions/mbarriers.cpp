#include "kernels/emulator/instructions/mbarriers.h"

#include <fmt/format.h>

#include "kernels/emulator/instructions/handlers.h"

namespace plumbline::emulator {
namespace {

constexpr int kBarrierBytes = 8;
constexpr int64_t kMostCount = (1 << 20) - 1;

// In these handlers, slot 0 is a result, slot 1 the barrier, and slot 2 a count.
uint32_t barrier_address(Warp& warp, const Instruction& instruction, int lane) {
  warp.accessing_lane = lane;
  return warp.get<uint32_t>(instruction.slots[1], lane);
}

template <void (*kForLane)(Warp&, const Instruction&, int lane, uint32_t address, int64_t count)>
void on_barriers(Warp& warp, const Instruction& instruction, Mask lanes) {
  for_each_lane(lanes, [&](int lane) {
    kForLane(warp, instruction, lane, barrier_address(warp, instruction, lane),
             warp.get<uint32_t>(instruction.slots[2], lane));
  });
  warp.accessing_lane = -1;
}

void initialise(Warp& warp, const Instruction& instruction, int lane, uint32_t address,
                int64_t arrivals) {
  if (arrivals < 1 || arrivals > kMostCount) {
    throw Fault(fmt::format("an mbarrier cannot count {} arrivals", arrivals));
  }
  const uint64_t opaque = ~static_cast<uint64_t>(arrivals);
  warp.block.shared.write(warp.actor(instruction, lane), address, &opaque, kBarrierBytes);
  MemoryBarrier& state = warp.block.memory_barriers[address];
  state = {.arrivals = arrivals,
           .missing_arrivals = arrivals,
           .agent = state.agent,
           .time = state.time + 1};
}

void invalidate(Warp& warp, const Instruction& /*instruction*/, int /*lane*/, uint32_t address,
                int64_t /*count*/) {
  const auto found = warp.block.memory_barriers.find(address);
  if (found != warp.block.memory_barriers.end()) found->second.arrivals = 0;
}

void count_arrivals(const FoundBarrier& barrier, int64_t count) {
  if (barrier.state.missing_arrivals < count) {
    throw Fault("too many arrivals in one phase of an mbarrier");
  }
  barrier.state.missing_arrivals -= count;
  barrier.block.end_phase_if_complete(barrier.state);
}

enum ArrivalMode : uint8_t { kExpects = 1, kDrops = 2 };

void arrive(Warp& warp, const Instruction& instruction, int lane, uint32_t address, int64_t count) {
  const FoundBarrier barrier = find_barrier(warp, instruction, lane, address);
  if ((instruction.mode & kExpects) != 0) barrier.state.missing_bytes += std::exchange(count, 1);
  if ((instruction.mode & kDrops) != 0) barrier.state.arrivals -= count;
  warp.set_bits(Type::b64, instruction.slots[0], lane, barrier.state.phase);
  warp.release(barrier.state.gathering);
  count_arrivals(barrier, count);
  warp.pause();
}

// `mode` is 0 for expect_tx and 1 for complete_tx.
void count_bytes(Warp& warp, const Instruction& instruction, int lane, uint32_t address,
                 int64_t bytes) {
  const FoundBarrier barrier = find_barrier(warp, instruction, lane, address);
  barrier.state.missing_bytes += instruction.mode == 0 ? bytes : -bytes;
  barrier.block.end_phase_if_complete(barrier.state);
}

// The phase now covers this thread's copies so far. `count` is 1 for .noinc.
void arrive_after_copies(Warp& warp, const Instruction& instruction, int lane, uint32_t address,
                         int64_t count) {
  const FoundBarrier barrier = find_barrier(warp, instruction, lane, address);
  barrier.state.gathering.resize(warp.cluster.agents);
  barrier.state.gathering[warp.copies_agent] = warp.progress.copies.close();
  count_arrivals(barrier, count);
}

// Slot 2 is a parity or a phase, whose low bit is the same. A wait may give up and say no, and here
// it does so only once nothing else can run.
void test_phase(Warp& warp, const Instruction& instruction, Mask lanes) {
  Mask ended = 0;
  MemoryBarrier* state = nullptr;
  const MemoryBarrier* acquired = nullptr;
  uint32_t previous = 0;
  for_each_lane(lanes, [&](int lane) {
    const uint32_t address = barrier_address(warp, instruction, lane);
    if (state == nullptr || address != previous) {
      state = &find_barrier(warp, instruction, lane, previous = address).state;
    }
    if ((state->phase ^ warp.get<uint32_t>(instruction.slots[2], lane)) % 2 == 0) return;
    ended |= Mask{1} << lane;
    if (std::exchange(acquired, state) == state) return;
    warp.acquire(state->completed);
    if (state->unawaited_time < state->time) state->unawaited_load = nullptr;
  });
  warp.accessing_lane = -1;
  warp.set_predicate(instruction.slots[0], lanes, ended);
  if (!std::exchange(warp.progress.wait_timed_out, false) && ended != lanes) {
    warp.retry(lanes & ~ended, Warp::Wait::mbarrier);
  }
}

Register barrier_operand(Decoder& decoder) {
  const Space space = decoder.take_space();
  decoder.require(space == Space::shared || space == Space::generic);
  decoder.take("b64");
  decoder.ignore({"relaxed", "release", "acquire", "cta", "cluster"});
  return decoder.whole_address(Space::shared);  // a generic address has it in its low half
}

Instruction& emit_on_barrier(Decoder& decoder, Handler handler, Register result, Register barrier,
                             Register count) {
  Instruction& instruction = decoder.emit(handler, {result}, {barrier, count});
  instruction.site = decoder.site(Site::Use::plain, kBarrierBytes);
  instruction.strong_site = decoder.site(Site::Use::strong, kBarrierBytes);
  return instruction;
}

void decode_mbarrier(Decoder& decoder) {
  const int action = decoder.need_one({"arrive", "arrive_drop", "test_wait", "try_wait", "init",
                                       "inval", "expect_tx", "complete_tx"});
  const bool arrives = action < 2;
  const bool waits = action == 2 || action == 3;
  const Register result = arrives ? decoder.write(Type::b64)
                          : waits ? decoder.write(Type::pred)
                                  : decoder.temporary(Type::b32);
  const Register barrier = barrier_operand(decoder);
  const Register count =
      decoder.has_operand() ? decoder.read(Type::u32) : decoder.constant(1, Type::u32);
  if (waits && decoder.has_operand()) decoder.operand();  // how long it may sleep
  decoder.ignore({"parity", "noComplete"});
  const Handler handler = arrives       ? on_barriers<arrive>
                          : waits       ? test_phase
                          : action == 4 ? on_barriers<initialise>
                          : action == 5 ? on_barriers<invalidate>
                                        : on_barriers<count_bytes>;
  emit_on_barrier(decoder, handler, result, barrier, count).mode =
      arrives ? (decoder.take("expect_tx") ? kExpects : 0) | (action == 1 ? kDrops : 0)
              : action % 2;
}

}  // namespace

FoundBarrier find_barrier(Warp& warp, const Instruction& instruction, int lane, uint32_t address) {
  Block& block = warp.cluster.owner(warp.block, address);
  const auto found = block.memory_barriers.find(address);
  if (found == block.memory_barriers.end() || found->second.arrivals == 0) {
    throw Fault("an mbarrier is used before it is initialised");
  }
  Actor actor = warp.actor(instruction, lane);
  actor.stamp.site = instruction.strong_site;
  block.shared.read(actor, address, kBarrierBytes);
  return {block, found->second};
}

Actor FoundBarrier::load_actor(const Warp& warp, const Instruction& instruction, int lane) const {
  return warp.actor(instruction, lane, block.agent_of(state), state.time);
}

void FoundBarrier::complete_bytes(const Instruction& load, int64_t bytes) const {
  state.unawaited_load = &load;
  state.unawaited_time = state.time;
  state.missing_bytes -= bytes;
  block.end_phase_if_complete(state);
}

void decode_copy_arrival(Decoder& decoder) {
  decoder.require(decoder.take("arrive"));
  const Register count = decoder.constant(decoder.take("noinc") ? 1 : 0, Type::u32);
  emit_on_barrier(decoder, on_barriers<arrive_after_copies>, decoder.temporary(Type::b32),
                  barrier_operand(decoder), count);
}

void add_mbarrier_opcodes(OpcodeTable& table) { table["mbarrier"] = decode_mbarrier; }

}  // namespace plumbline::emulator
