#include <map>

#include "kernels/emulator/instructions/handlers.h"
#include "kernels/emulator/machine/cluster.h"

namespace plumbline::emulator {
namespace {

using SpecialValue = decltype(Program::Special::value);

template <class Function>
uint32_t special_value(const Warp& warp, int lane, int axis) {
  if constexpr (std::is_invocable_v<Function, int>) {
    return Function()(lane);
  } else if constexpr (std::is_invocable_v<Function, const Warp&>) {
    const auto value = Function()(warp);
    if constexpr (std::is_same_v<decltype(value), const Dim3>) {
      return value[axis];
    } else {
      return value;
    }
  } else {
    return Function()(warp, lane)[axis];
  }
}

template <class Function>
SpecialValue special(Function /*function*/) {
  return special_value<Function>;
}

Dim3 clusters_in_grid(const Launch& launch) {
  return {launch.grid[0] / launch.cluster[0], launch.grid[1] / launch.cluster[1],
          launch.grid[2] / launch.cluster[2]};
}

const std::map<std::string_view, SpecialValue> kSpecialRegisters = {
    {"%tid", special([](const Warp& warp, int lane) { return warp.thread_index(lane); })},
    {"%ntid", special([](const Warp& warp) { return warp.cluster.launch.block; })},
    {"%ctaid", special([](const Warp& warp) { return warp.block.index; })},
    {"%nctaid", special([](const Warp& warp) { return warp.cluster.launch.grid; })},
    {"%clusterid", special([](const Warp& warp) { return warp.cluster.index; })},
    {"%nclusterid",
     special([](const Warp& warp) { return clusters_in_grid(warp.cluster.launch); })},
    {"%cluster_ctaid", special([](const Warp& warp) {
       return unflatten(warp.block.rank, warp.cluster.launch.cluster);
     })},
    {"%cluster_nctaid", special([](const Warp& warp) { return warp.cluster.launch.cluster; })},
    {"%cluster_ctarank", special([](const Warp& warp) { return warp.block.rank; })},
    {"%cluster_nctarank",
     special([](const Warp& warp) { return volume(warp.cluster.launch.cluster); })},
    {"%warpid", special([](const Warp& warp) { return warp.index; })},
    {"%nwarpid", special([](int) { return kMostResidentThreads / kLanes; })},
    {"%smid", special([](const Warp& warp) {
       return warp.block.index[0] % warp.cluster.chip.multiprocessors;
     })},
    {"%nsmid", special([](const Warp& warp) { return warp.cluster.chip.multiprocessors; })},
    {"%dynamic_smem_size",
     special([](const Warp& warp) { return warp.cluster.launch.shared_bytes; })},
    {"%total_smem_size", special([](const Warp& warp) {
       return warp.cluster.launch.shared_bytes + warp.cluster.program.static_shared_bytes;
     })},
    // The driver puts the address of a cooperative grid's barrier here.
    {"%envreg1", special([](const Warp& warp) { return warp.cluster.launch.grid_barrier >> 32; })},
    {"%envreg2", special([](const Warp& warp) { return warp.cluster.launch.grid_barrier; })},
    {"%laneid", special([](int lane) { return lane; })},
    {"%lanemask_eq", special([](int lane) { return uint64_t{1} << lane; })},
    {"%lanemask_lt", special([](int lane) { return low_bits(lane); })},
    {"%lanemask_le", special([](int lane) { return low_bits(lane + 1); })},
    {"%lanemask_gt", special([](int lane) { return ~low_bits(lane + 1); })},
    {"%lanemask_ge", special([](int lane) { return ~low_bits(lane); })},
};

}  // namespace

std::optional<Program::Special> special_register(std::string_view name) {
  const size_t dot = name.find('.');
  const auto found = kSpecialRegisters.find(name.substr(0, dot));
  const size_t axis = dot == std::string_view::npos ? 0 : std::string_view("xyz").find(name.back());
  if (found == kSpecialRegisters.end() || axis > 2) return std::nullopt;
  return Program::Special{0, found->second, static_cast<int>(axis)};
}

// It only has to advance, so that a loop which waits for a time ends.
void read_clock(Warp& warp, const Instruction& instruction, Mask lanes) {
  for_each_lane(lanes, [&](int lane) {
    warp.set_bits(Type::u64, instruction.slots[0], lane, warp.cluster.steps * 16);
  });
}

}  // namespace plumbline::emulator
