// Flash attention for Hopper. Blocks stay resident and deal out the tiles of 128 queries. In each,
// one warpgroup loads Q, K and V, running ahead into the next tile, and two others take
// 64 queries each. The tensor cores are kept busy in two ways: a warpgroup's softmax overlaps its
// own P V of the step before, and the warpgroups take turns to issue their products.

#include "kernels/cuda/attention/hopper_loads.cuh"
#include "kernels/cuda/attention/partials.cuh"

namespace plumbline::cuda {
namespace {

constexpr int kTurnBarrier = 1;  // and 2: one for each consumer
constexpr int kScrubBarrier = 3;

// TMA gives zeros past the end of the cache, but not past the end of a sequence. Those slots may
// hold NaN, which a weight of zero would not hide.
template <int kHeadDim, int kKeys>
PLUMBLINE_DEVICE void scrub_values(SharedTile<kKeys> v, int first_row) {
  constexpr int kChunks = kHeadDim / 8;
#pragma unroll 1
  for (int i = first_row * kChunks + thread_index() - kWarpgroupThreads; i < kKeys * kChunks;
       i += kConsumerThreads) {
    store_shared(v.chunk(i / kChunks, i % kChunks), Bytes16{});
  }
  fence_async_proxy();
  barrier_sync(kScrubBarrier, kConsumerThreads);
}

// One warpgroup's 64 queries of one tile.
template <class T, class Rings>
struct Consumer {
  static constexpr int kHeadDim = Rings::kColumns;
  static constexpr int kKeys = Rings::kKeys;

  const AttentionArgs& args;
  const Rings& rings;
  const QueryTile& tile;
  int warp;  // of the consumers' eight
  OnlineSoftmax softmax = {};
  float values[kHeadDim / 8][4] = {};
  float scores[kKeys / 8][4] = {};
  uint32_t weights[kKeys / 16][4] = {};

  PLUMBLINE_DEVICE int first_row() const { return tile.first_row + 16 * warp; }
  PLUMBLINE_DEVICE void take_turn() const {
    barrier_sync(kTurnBarrier + warp / 4, kConsumerThreads);
  }
  PLUMBLINE_DEVICE void pass_turn() const {
    barrier_arrive(kTurnBarrier + 1 - warp / 4, kConsumerThreads);
  }

  PLUMBLINE_DEVICE void issue_scores(uint32_t load) {
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kHeadDim / 16; ++step) {
      wgmma_shared<T, kKeys>(scores, rings.q.tile(0).describe_columns(step, warp / 4 * 64),
                             rings.k.tile(load).describe_columns(step), step > 0);
    }
    wgmma_commit();
  }

  PLUMBLINE_DEVICE void issue_values(uint32_t load) {
    constexpr int kColumns = kHeadDim == 64 ? 64 : 128;
    rings.v.await(load);
    pin_registers(values);
    pin_registers(weights);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
#pragma unroll
      for (int column = 0; column < kHeadDim; column += kColumns) {
        wgmma_registers<T, kColumns>(values + column / 8, weights[step],
                                     rings.v.tile(load).describe_rows(step, column), true);
      }
    }
    wgmma_commit();
  }

  template <int kPending>
  PLUMBLINE_DEVICE void weigh_scores(uint32_t load, int key) {
    wgmma_wait<kPending>();
    pin_registers(scores);
    rings.k.release(load);
    mask_scores<T, Rings::kGathers>(args, tile, first_row(), key, scores);
    if constexpr (Rings::kGathers) hide_idle_rows(args, tile, first_row(), scores);
    softmax.update(scores, logit_per_score(args) * kLog2E);
    pin_registers(scores);
  }

  PLUMBLINE_DEVICE void await_values(uint32_t load) {
    // This returns at once. Without its branch, ptxas moves the wait for P V up above the softmax
    // that should overlap it.
    rings.v.await(load);
    wgmma_wait<0>();
    pin_registers(values);
    pin_registers(weights);
    rings.v.release(load);
  }

  PLUMBLINE_DEVICE void attend(int steps, int key) {
    uint32_t load = rings.key_loads;
    rings.q.await(rings.query_loads);
    rings.k.await(load);
    issue_scores(load);
    weigh_scores<0>(load, key);
    pack_weights<T>(weights, scores);
    if (!Rings::kGathers && tile.owned.end < lesser(key + kKeys, args.slots)) {
      rings.v.await(load);
      scrub_values<kHeadDim>(rings.v.tile(load), tile.owned.end - key);
    }
#pragma unroll 1
    for (int step = 1; step < steps; ++step) {
      ++load;
      key -= kKeys;
      rings.k.await(load);
      take_turn();
      issue_scores(load);
      issue_values(load - 1);
      pass_turn();
      weigh_scores<1>(load, key);
      await_values(load - 1);
      softmax.apply_fade(values);
      pack_weights<T>(weights, scores);
    }
    rings.q.release(rings.query_loads);
    issue_values(load);
    await_values(load);
  }
};

template <class T, class Rings>
PLUMBLINE_DEVICE void consume(const HopperFlashArgs& flash, Rings& rings, int warp) {
  if (warp >= 4) barrier_arrive(kTurnBarrier, kConsumerThreads);  // the first consumer begins
  for_each_tile(flash, rings, [&](const QueryTile& tile, int steps, int last_key, int split) {
    Consumer<T, Rings> consumer = {flash.attention, rings, tile, warp};
    if (steps > 0) consumer.attend(steps, last_key);
    if (Rings::kGathers && flash.partials.splits > 1) {
      store_partial_rows(flash.attention, flash.partials, tile, consumer.first_row(), split,
                         consumer.softmax, consumer.values);
    } else {
      store_rows<T>(flash.attention, tile, consumer.first_row(), consumer.softmax, consumer.values);
    }
  });
  if (warp < 4) barrier_sync(kTurnBarrier, kConsumerThreads);  // and takes the turn left over
}

template <class T, int kHeadDim, bool kGathered>
__global__ void __launch_bounds__(kHopperThreads, 1)
    flash_wgmma(const __grid_constant__ HopperFlashArgs flash) {
  // The kernel starts with 168 registers a thread, which the warpgroups share out again.
  constexpr int kProducerRegisters = kGathered ? 56 : 40;
  constexpr int kConsumerRegisters = (3 * 168 - kProducerRegisters) / 2;
  constexpr int kFilling = kGathered ? kWarpgroupThreads : 1;
  HopperRings<kHeadDim, kGathered> rings;
  if (thread_index() == 0) {
    rings.q.initialise(kFilling, kConsumerThreads / kWarpLanes);
    rings.k.initialise(kFilling, kConsumerThreads / kWarpLanes);
    rings.v.initialise(kFilling, kConsumerThreads / kWarpLanes);
    fence_async_proxy();
  }
  if constexpr (kGathered) allow_next_kernel();
  sync_block();
  const int warp = warp_index();
  if (warp < 4) {
    shrink_registers<kProducerRegisters>();
    if constexpr (kGathered) {
      load_by_gathering<T>(flash, rings, warp);
    } else if (thread_index() == 0) {
      load_with_tma(flash, rings);
    }
  } else {
    grow_registers<kConsumerRegisters>();
    consume<T>(flash, rings, warp - 4);
  }
}

}  // namespace

TiledKernel<HopperFlashArgs> flash_wgmma_kernel(DType dtype, int head_dim, bool gathered) {
  return with_tile_shape<kWidestHopperTile>(dtype, head_dim, [=]<class T, class Dim>(T, Dim) {
    using Rings = HopperRings<Dim::value, false>;
    return TiledKernel<HopperFlashArgs>{
        gathered ? flash_wgmma<T, Dim::value, true> : flash_wgmma<T, Dim::value, false>,
        kHopperThreads,
        Rings::kSharedBytes,
        Rings::kRows,
        Rings::kKeys,
        Dim::value};
  });
}

}  // namespace plumbline::cuda
