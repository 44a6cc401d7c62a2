#pragma once

// The tiles of Hopper's flash attention, and the two ways in which its first warpgroup loads them.

#include "kernels/cuda/attention/key_tiles.cuh"
#include "kernels/cuda/attention/tile_order.h"
#include "kernels/cuda/device/tma_ring.cuh"

namespace plumbline::cuda {

// A resident block's item in each round. Odd rounds deal backwards, to even out the slope.
PLUMBLINE_DEVICE int dealt_item(int round) {
  return round * grid_blocks() +
         (round % 2 == 0 ? block_index() : grid_blocks() - 1 - block_index());
}

inline constexpr int kConsumerThreads = 2 * kWarpgroupThreads;
inline constexpr int kHopperThreads = kWarpgroupThreads + kConsumerThreads;

template <int kHeadDim, bool kGathered>
struct HopperRings {
  static constexpr bool kGathers = kGathered;
  static constexpr int kColumns = kHeadDim;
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

// The tile of a KV head's packed queries, with the keys of one split.
template <class Rings>
PLUMBLINE_DEVICE QueryTile gathered_tile(const HopperFlashArgs& flash, TilePlace place) {
  const AttentionArgs& args = flash.attention;
  const int splits = flash.partials.splits;
  const int stream = place.stream / splits;
  QueryTile tile = without_idle_queries(
      args, query_tile(args, stream / args.kv_heads, stream % args.kv_heads * args.group,
                       args.group, place.row_tile * Rings::kRows, Rings::kRows));
  KeySpan& keys = tile.seen_by_any;
  const int each = steps_over(steps_over(keys.size(), Rings::kKeys), splits) * Rings::kKeys;
  keys.first += place.stream % splits * each;
  keys.end = lesser(keys.end, keys.first + each);
  return tile;
}

// Calls visit(tile, steps, last_key, split) for each of this block's tiles. Keys are walked
// backwards from the step at last_key, so that the only step which can pass the sequence's end
// comes first.
template <class Rings, class Visit>
PLUMBLINE_DEVICE void for_each_tile(const HopperFlashArgs& flash, Rings& rings, Visit visit) {
  const AttentionArgs& args = flash.attention;
#pragma unroll 1
  for (int round = 0; dealt_item(round) < flash.order.streams * flash.order.row_tiles; ++round) {
    const TilePlace place = place_of(flash.order, dealt_item(round));
    const QueryTile tile =
        Rings::kGathers ? gathered_tile<Rings>(flash, place)
                        : query_tile(args, place.stream / args.heads, place.stream % args.heads, 1,
                                     place.row_tile * Rings::kRows, Rings::kRows);
    const int steps = steps_over(tile.seen_by_any.size(), Rings::kKeys);
    visit(tile, steps, tile.seen_by_any.first + (steps - 1) * Rings::kKeys,
          place.stream % flash.partials.splits);
    rings.key_loads += steps;
    rings.query_loads += steps > 0 ? 1 : 0;
  }
}

template <class Rings>
PLUMBLINE_DEVICE void load_with_tma(const HopperFlashArgs& flash, Rings& rings) {
  for_each_tile(flash, rings, [&](const QueryTile& tile, int steps, int last_key, int) {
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

// The loads of load_with_tma, in the same order, by a whole warpgroup. A tile is handed over once
// the next has been asked for, so that one is always on its way.
template <class T, class Rings>
PLUMBLINE_DEVICE void load_by_gathering(const HopperFlashArgs& flash, Rings& rings, int warp) {
  constexpr int kKeys = Rings::kKeys;
  const AttentionArgs& args = flash.attention;
  const KeyGather<T, kKeys / 4> gather = {args, warp * kKeys / 4};
  SharedTile<kKeys> coming = {};
  SharedAddress its_barrier = 0;  // 0 if none is coming
  const auto hand_over = [&] {
    if (its_barrier == 0) return;
    gather.template expand<Rings::kColumns>(coming);
    fence_async_proxy();
    mbarrier_arrive(its_barrier);
  };
  for_each_tile(flash, rings, [&](const QueryTile& tile, int steps, int last_key, int) {
    if (steps == 0) return;
      // Turn 0 is the first K. Then come the next K and this V, but the last step has no next.
#pragma unroll 1
    for (int turn = 0; turn < 2 * steps; ++turn) {
      const bool values = turn == 2 * steps - 1 || (turn > 0 && turn % 2 == 0);
      const int step = values ? (turn - 1) / 2 : (turn + 1) / 2;
      const uint32_t load = rings.key_loads + step;
      const auto ring = values ? rings.v : rings.k;
      const SlotPlace found =
          gather.locate(tile.batch, {last_key - step * kKeys, tile.seen_by_any.end});
      ring.await_vacancy(load);
      gather.template fetch<Rings::kColumns>(ring.tile(load), values, found,
                                             tile.first_head / args.group);
      commit_copies();
      await_copies<1>();
      hand_over();
      coming = ring.tile(load);
      its_barrier = ring.full(load);
      if (turn > 0) continue;
      rings.q.await_vacancy(rings.query_loads);
      copy_queries<T, Rings::kColumns>(rings.q.tile(0), args, tile, kWarpgroupThreads);
      commit_copies();
      await_copies<0>();
      fence_async_proxy();
      mbarrier_arrive(rings.q.full(0));
    }
  });
  await_copies<0>();
  hand_over();
}

}  // namespace plumbline::cuda
