#pragma once

#include "kernels/emulator/decode/decoder.h"
#include "kernels/emulator/machine/cluster.h"
#include "kernels/emulator/machine/global_memory.h"

namespace plumbline::emulator {

// Takes what only guides the caches: .L2::128B and its like. With .L2::cache_hint, there is one
// more operand at the end.
void ignore_cache_hints(Decoder& decoder);
// Takes .relaxed, .acquire, .gpu and their like.
void take_ordering(Decoder& decoder, Instruction& instruction);

// Checked host memory for one thread's access. It is not counted.
std::byte* global_for(Warp& warp, uint64_t address, uint32_t bytes, bool writes);

// One instruction's accesses of `bytes` each, checked and counted. Call finish() after them.
class Accessor {
 public:
  Accessor(Warp& warp, const Instruction& instruction, Space space, uint32_t bytes)
      : warp_(warp), instruction_(instruction), space_(space), bytes_(bytes) {}

  // Of an operand that Decoder::address made.
  uint64_t address(Slot base, int lane) const {
    if (space_ == Space::shared || space_ == Space::local) {
      return static_cast<uint32_t>(warp_.get<uint32_t>(base, lane) + instruction_.offset);
    }
    const uint64_t given = warp_.get<uint64_t>(base, lane) + instruction_.offset;
    if (space_ != Space::parameter) return given;
    return whole_parameter_address(given, address_of(warp_.cluster.program.parameter_memory.get()));
  }

  [[gnu::always_inline]] const std::byte* read(int lane, uint64_t address) {
    const Space space = locate(lane, address);
    if (space != Space::shared) return outside_shared(space, lane, address, false);
    auto offset = static_cast<uint32_t>(address);
    return warp_.cluster.owner(warp_.block, offset)
        .shared.read(warp_.actor(instruction_, lane), offset, bytes_);
  }

  [[gnu::always_inline]] void write(int lane, uint64_t address, const void* from) {
    const Space space = locate(lane, address);
    if (space != Space::shared) {
      std::memcpy(outside_shared(space, lane, address, true), from, bytes_);
      return;
    }
    auto offset = static_cast<uint32_t>(address);
    warp_.cluster.owner(warp_.block, offset)
        .shared.write(warp_.actor(instruction_, lane), offset, from, bytes_);
  }

  void finish(bool asynchronous = false);

  // For what moves part of an aligned access.
  const std::byte* read_global_part(int lane, uint64_t address, uint32_t bytes) {
    locate(lane, address);
    if ((address & (bytes_ - 1)) != 0) throw_misaligned("global");
    return global_for(warp_, address, bytes, false);
  }

 private:
  [[gnu::always_inline]] Space locate(int lane, uint64_t address) {
    warp_.accessing_lane = lane;
    addresses_[lane] = address;
    Space space = space_;
    if (space == Space::parameter) {
      space = address >> 32 == 0 ? Space::local : Space::constant;
    } else if (space == Space::generic) {
      space = address >> 32 == kSharedWindow >> 32  ? Space::shared
              : address >> 32 == kLocalWindow >> 32 ? Space::local
                                                    : Space::global;
    }
    if (space == Space::shared) shared_lanes_ |= Mask{1} << lane;
    if (space == Space::global) global_lanes_ |= Mask{1} << lane;
    return space;
  }

  [[gnu::always_inline]] std::byte* outside_shared(Space space, int lane, uint64_t address,
                                                   bool writes) {
    if (space == Space::local) return local(lane, static_cast<uint32_t>(address));
    if ((address & (bytes_ - 1)) != 0) throw_misaligned("global");
    if (writes) warp_.progress.worked |= Mask{1} << lane;
    if (writes || (space == Space::global && warp_.cluster.launch.overlap != Overlap::none)) {
      return global_for(warp_, address, bytes_, writes);
    }
    const Allocation& allocation = allocation_for_kernel(address, bytes_);
    return allocation.host + (address - allocation.first);
  }

  std::byte* local(int lane, uint32_t offset);
  [[noreturn]] void throw_misaligned(const char* space) const;

  Warp& warp_;
  const Instruction& instruction_;
  const Space space_;
  const uint32_t bytes_;
  Mask shared_lanes_ = 0, global_lanes_ = 0;
  LaneAddresses addresses_;
};

// Around a volatile or atomic access, which may pass a flag from thread to thread.
void before_strong_write(Warp& warp, const Instruction& instruction);
void after_strong_read(Warp& warp, const Instruction& instruction);

// What `atom` and `red` leave in memory, for the element that `before` has in its low bits.
enum class Reduction : uint8_t { add, min, max, bit_and, bit_or, bit_xor, inc, dec, exch, cas };
Reduction take_reduction(Decoder& decoder);
uint64_t reduced(Reduction reduction, Type type, uint64_t before, uint64_t operand);

}  // namespace plumbline::emulator
