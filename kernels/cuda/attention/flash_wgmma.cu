// Flash attention for Hopper. Blocks stay resident and deal out the tiles of 128 queries. In each,
// one thread loads Q, K and V with TMA, running ahead into the next tile, and two warpgroups take
// 64 queries each. The tensor cores are kept busy in two ways: a warpgroup's softmax overlaps its
// own P V of the step before, and the warpgroups take turns to issue their products.

#include "kernels/cuda/attention/online_softmax.cuh"
#include "kernels/cuda/attention/tile_order.h"
#include "kernels/cuda/device/tma_ring.cuh"

namespace plumbline::cuda {
namespace {

// A resident block's item in each round. Odd rounds deal backwards, to even out the slope.
PLUMBLINE_DEVICE int dealt_item(int round) {
  return round * grid_blocks() +
         (round % 2 == 0 ? block_index() : grid_blocks() - 1 - block_index());
}

constexpr int kConsumerThreads = 2 * kWarpgroupThreads;
constexpr int kHopperThreads = kWarpgroupThreads + kConsumerThreads;
// The kernel starts with 168 registers a thread, which these two share out again.
constexpr int kProducerRegisters = 40;
constexpr int kConsumerRegisters = 232;
constexpr int kTurnBarrier = 1;  // and 2: one for each consumer
constexpr int kScrubBarrier = 3;

template <int kHeadDim>
struct HopperRings {
  static constexpr int kRows = 128;
  static constexpr int kKeys = kHeadDim == 256 ? 64 : 128;
  using QueryRing = TmaRing<kRows, kHeadDim, 1>;
  using KeyRing = TmaRing<kKeys, kHeadDim, 2>;
  static constexpr int kTileBytes = QueryRing::kBytes + 2 * KeyRing::kBytes;
  static constexpr int kSharedBytes =
      kTileBytes + QueryRing::kBarrierBytes + 2 * KeyRing::kBarrierBytes;

  KeyRing k = {shared_base(), shared_base() + kTileBytes};
  KeyRing v = {k.tiles + KeyRing::kBytes, k.barriers + KeyRing::kBarrierBytes};
  QueryRing q = {v.tiles + KeyRing::kBytes, v.barriers + KeyRing::kBarrierBytes};
  uint32_t query_loads = 0;  // so far
  uint32_t key_loads = 0;
};

// Calls visit(tile, steps, last_key) for each of this block's tiles. Keys are walked backwards from
// the step at last_key, so that the only step which can pass the sequence's end comes first.
template <class Rings, class Visit>
PLUMBLINE_DEVICE void for_each_tile(const HopperFlashArgs& flash, Rings& rings, Visit visit) {
  const AttentionArgs& args = flash.attention;
#pragma unroll 1
  for (int round = 0; dealt_item(round) < flash.order.streams * flash.order.row_tiles; ++round) {
    const TilePlace place = place_of(flash.order, dealt_item(round));
    const QueryTile tile = query_tile(args, place.stream / args.heads, place.stream % args.heads, 1,
                                      place.row_tile * Rings::kRows, Rings::kRows);
    const int steps = steps_over(tile.seen_by_any.size(), Rings::kKeys);
    visit(tile, steps, tile.seen_by_any.first + (steps - 1) * Rings::kKeys);
    rings.key_loads += steps;
    rings.query_loads += steps > 0 ? 1 : 0;
  }
}

template <class Rings>
PLUMBLINE_DEVICE void produce(const HopperFlashArgs& flash, Rings& rings) {
  for_each_tile(flash, rings, [&](const QueryTile& tile, int steps, int last_key) {
    const int kv_head = tile.first_head / flash.attention.group;
    if (steps == 0) return;
    rings.k.fill(rings.key_loads, flash.k, last_key, kv_head, tile.batch);
    rings.q.fill(rings.query_loads, flash.q, tile.first_row, tile.first_head, tile.batch);
    // K runs a step ahead of V, as it does in the consumers.
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const uint32_t load = rings.key_loads + step;
      const int key = last_key - step * Rings::kKeys;
      if (step + 1 < steps) {
        rings.k.fill(load + 1, flash.k, key - Rings::kKeys, kv_head, tile.batch);
      }
      rings.v.fill(load, flash.v, key, kv_head, tile.batch);
    }
  });
}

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
template <class T, int kHeadDim>
struct Consumer {
  using Rings = HopperRings<kHeadDim>;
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
    mask_scores<T>(args, tile, first_row(), key, scores);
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
    if (tile.owned.end < lesser(key + kKeys, args.slots)) {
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

template <class T, int kHeadDim>
PLUMBLINE_DEVICE void consume(const HopperFlashArgs& flash, HopperRings<kHeadDim>& rings,
                              int warp) {
  if (warp >= 4) barrier_arrive(kTurnBarrier, kConsumerThreads);  // the first consumer begins
  for_each_tile(flash, rings, [&](const QueryTile& tile, int steps, int last_key) {
    Consumer<T, kHeadDim> consumer = {flash.attention, rings, tile, warp};
    if (steps > 0) consumer.attend(steps, last_key);
    store_rows<T>(flash.attention, tile, consumer.first_row(), consumer.softmax, consumer.values);
  });
  if (warp < 4) barrier_sync(kTurnBarrier, kConsumerThreads);  // and takes the turn left over
}

template <class T, int kHeadDim>
__global__ void __launch_bounds__(kHopperThreads, 1)
    flash_wgmma(const __grid_constant__ HopperFlashArgs flash) {
  HopperRings<kHeadDim> rings;
  if (thread_index() == 0) {
    rings.q.initialise(kConsumerThreads / kWarpLanes);
    rings.k.initialise(kConsumerThreads / kWarpLanes);
    rings.v.initialise(kConsumerThreads / kWarpLanes);
    fence_async_proxy();
  }
  sync_block();
  const int warp = warp_index();
  if (warp < 4) {
    shrink_registers<kProducerRegisters>();
    if (thread_index() == 0) produce(flash, rings);
  } else {
    grow_registers<kConsumerRegisters>();
    consume<T>(flash, rings, warp - 4);
  }
}

}  // namespace

TiledKernel<HopperFlashArgs> flash_wgmma_kernel(DType dtype, int head_dim) {
  return with_tile_shape(dtype, head_dim, []<class T, class Dim>(T, Dim) {
    using Rings = HopperRings<Dim::value>;
    return TiledKernel<HopperFlashArgs>{flash_wgmma<T, Dim::value>, kHopperThreads,
                                        Rings::kSharedBytes, Rings::kRows, Rings::kKeys};
  });
}

}  // namespace plumbline::cuda
