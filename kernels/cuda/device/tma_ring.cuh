#pragma once

#include "kernels/cuda/device/swizzle.cuh"

namespace plumbline::cuda {

// Tiles that several warps read, and one thread loads with TMA or several with cp.async. Both sides
// number the loads from 0; each stage has a barrier that says it is full, and one that says it is
// free again.
template <int kRows, int kColumns, int kStages>
struct TmaRing {
  static constexpr int kTileBytes = kRows * kColumns * 2;
  static constexpr int kBytes = kStages * kTileBytes;
  static constexpr int kBarrierBytes = kStages * 16;

  SharedAddress tiles, barriers;

  PLUMBLINE_DEVICE SharedTile<kRows> tile(uint32_t load) const {
    return {tiles + load % kStages * kTileBytes};
  }

  PLUMBLINE_DEVICE void initialise(int filling_threads, int reading_warps) const {
#pragma unroll
    for (int stage = 0; stage < kStages; ++stage) {
      mbarrier_init(full(stage), filling_threads);
      mbarrier_init(vacant(stage), reading_warps);
    }
  }

  PLUMBLINE_DEVICE void await_vacancy(uint32_t load) const {
    mbarrier_wait(vacant(load), parity(load) ^ 1);
  }

  PLUMBLINE_DEVICE void fill(uint32_t load, const TensorMap& map, int row, int head,
                             int batch) const {
    await_vacancy(load);
    mbarrier_arrive_expecting(full(load), kTileBytes);
#pragma unroll
    for (int panel = 0; panel < kColumns / kPanelColumns; ++panel) {
      tma_load(tile(load).base + panel * SharedTile<kRows>::kPanelBytes, map, full(load),
               panel * kPanelColumns, row, head, batch);
    }
  }

  PLUMBLINE_DEVICE void await(uint32_t load) const { mbarrier_wait(full(load), parity(load)); }

  // Each reading warp calls it, after the wait for its last product on the tile.
  PLUMBLINE_DEVICE void release(uint32_t load) const {
    if (thread_index() % kWarpLanes == 0) mbarrier_arrive(vacant(load));
  }

  PLUMBLINE_DEVICE SharedAddress full(uint32_t load) const {
    return barriers + load % kStages * 16;
  }

 private:
  PLUMBLINE_DEVICE SharedAddress vacant(uint32_t load) const { return full(load) + 8; }
  static PLUMBLINE_DEVICE int parity(uint32_t load) { return load / kStages % 2; }
};

}  // namespace plumbline::cuda
