#include "kernels/emulator/instructions/accessor.h"

#include <fmt/format.h>

namespace plumbline::emulator {

void ignore_cache_hints(Decoder& decoder) {
  decoder.ignore({"ca", "cg", "cs", "lu", "wb", "wt", "nc"});
  if (decoder.take("L2::cache_hint") && decoder.has_operand()) decoder.operand();
  while (decoder.take_with_prefix("L1::") || decoder.take_with_prefix("L2::")) continue;
}

void take_ordering(Decoder& decoder, Instruction& instruction) {
  decoder.ignore({"weak", "cta", "cluster", "gpu", "sys"});
  instruction.synchronises = decoder.take_one({"acquire", "release", "acq_rel"}) >= 0;
  instruction.strong =
      decoder.take_one({"volatile", "relaxed", "cv"}) >= 0 || instruction.synchronises;
}

std::byte* global_for(Warp& warp, uint64_t address, uint32_t bytes, bool writes) {
  Cluster& cluster = warp.cluster;
  Allocation& allocation = allocation_for_kernel(address, bytes);
  const Overlap overlap = cluster.launch.overlap;
  if (overlap != Overlap::none && warp.clock[cluster.previous_kernel_agent()] == 0 &&
      (overlap == Overlap::any_work || allocation.last_writer == cluster.launch_number - 1)) {
    throw Fault(fmt::format(
        "this touches {} while the previous kernel may still run; griddepcontrol.wait is missing",
        allocation.name));
  }
  std::byte* host = allocation.host + (address - allocation.first);
  if (!writes) return host;
  allocation.last_writer = cluster.launch_number;
  if (cluster.can_repeat) cluster.note_store(host, bytes);
  return host;
}

std::byte* Accessor::local(int lane, uint32_t offset) {
  const int64_t frame = warp_.cluster.program.local_bytes;
  if (int64_t{offset} + bytes_ > frame) {
    throw Fault(fmt::format("local memory overrun: {} bytes at offset {} of a frame of {}", bytes_,
                            static_cast<int32_t>(offset), frame));
  }
  if (offset % bytes_ != 0 && space_ != Space::parameter) throw_misaligned("local");
  return &warp_.local[lane * frame + offset];
}

void Accessor::throw_misaligned(const char* space) const {
  throw Fault(fmt::format("misaligned access of {} bytes to {} memory", bytes_, space));
}

void Accessor::finish(bool asynchronous) {
  warp_.accessing_lane = -1;
  warp_.progress.worked |= shared_lanes_;
  if (Tally* tally = warp_.cluster.tally) {
    const int bytes = static_cast<int>(bytes_);
    tally->global_request(instruction_.place, addresses_, global_lanes_, bytes, asynchronous);
    tally->shared_request(instruction_.place, addresses_, shared_lanes_, bytes);
  }
  shared_lanes_ = global_lanes_ = 0;
}

// A relaxed access orders nothing unless there is a fence beside it. Any fence in the kernel is
// taken for that one, and all flags for the same flag, which can only hide a race.
void before_strong_write(Warp& warp, const Instruction& instruction) {
  if (instruction.synchronises || warp.cluster.program.has_fences) warp.release(warp.cluster.flags);
}

void after_strong_read(Warp& warp, const Instruction& instruction) {
  if (instruction.synchronises || warp.cluster.program.has_fences) warp.acquire(warp.cluster.flags);
}

}  // namespace plumbline::emulator
