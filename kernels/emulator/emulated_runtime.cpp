#include "kernels/emulator/emulated_runtime.h"

#include <algorithm>
#include <limits>

#include "kernels/emulator/block.h"
#include "kernels/emulator/fault.h"
#include "kernels/emulator/memory.h"

namespace plumbline::cuda::emulator {

Chip small_chip(Arch arch) {
  return {.arch = arch,
          .multiprocessors = 6,
          .shared_bytes = (arch == Arch::sm90a ? 227 : 163) << 10,
          .l2_bytes = 128 << 10,
          .gemm_workspace_bytes = kEmulatedGemmWorkspaceBytes};
}

EmulatedRuntime::EmulatedRuntime(const Chip& chip, std::optional<Schedule> schedule)
    : chip_(chip), schedule_(schedule), block_(std::make_unique<Block>()) {}

EmulatedRuntime::~EmulatedRuntime() = default;

Buffer EmulatedRuntime::allocate(int64_t bytes) { return allocate_global(bytes); }

void EmulatedRuntime::upload(void* device, const void* host, int64_t bytes) {
  if (bytes > 0) std::memcpy(global_bytes(device, bytes), host, bytes);
}

void EmulatedRuntime::download(void* host, const void* device, int64_t bytes) {
  if (bytes > 0) std::memcpy(host, global_bytes(device, bytes), bytes);
}

// The conditions are those that cuda.h gives for cuTensorMapEncodeTiled.
TensorMap EmulatedRuntime::tensor_map(const TensorMapLayout& layout) {
  const auto good_size = [](uint64_t size) { return size > 0 && size <= uint64_t{1} << 32; };
  const auto good_stride = [](uint64_t bytes) { return bytes % 16 == 0 && bytes >> 40 == 0; };
  if (reinterpret_cast<uintptr_t>(layout.data) % 16 != 0 || layout.box_rows == 0 ||
      layout.box_rows > 256 || !std::ranges::all_of(layout.sizes, good_size) ||
      !std::ranges::all_of(layout.byte_strides, good_stride)) {
    throw Fault("the driver would reject this tensor map");
  }
  TensorMap map{};
  static_assert(sizeof(layout) <= sizeof(map.opaque));
  std::memcpy(map.opaque, &layout, sizeof(layout));
  return map;
}

std::shared_ptr<const GemmPlan> EmulatedRuntime::plan_gemm(const Gemm& gemm) {
  return gemms_.find_or(gemm, [&] { return make_emulated_gemm(gemm); });
}

Counters EmulatedRuntime::counters() const { return block_->counters; }

void EmulatedRuntime::enqueue(const Call& call, const Grid& grid) {
  if (grid.blocks < 1 || grid.blocks > std::numeric_limits<int32_t>::max() || grid.threads < 1 ||
      grid.threads > 1024 || grid.threads % kWarpLanes != 0 ||
      grid.shared_bytes > chip_.shared_bytes) {
    throw Fault("cannot launch " + std::to_string(grid.blocks) + " blocks of " +
                std::to_string(grid.threads) + " threads and " + std::to_string(grid.shared_bytes) +
                " bytes of shared memory");
  }
  const int64_t launch = launches_++;
  for (int64_t i = 0; i < grid.blocks; ++i) {
    const int64_t index = launch % 2 == 0 ? i : grid.blocks - 1 - i;
    block_->run(call.on_host, grid, static_cast<int>(index),
                schedule_.value_or(kSchedules[(launch + index) % kSchedules.size()]));
  }
}

}  // namespace plumbline::cuda::emulator
