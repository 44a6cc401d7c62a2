// Flash attention on mma.sync. A block takes up to 128 query rows, and walks their keys 64 at a
// time. V loads while Q K^T and the softmax are computed, and the next K while P V is.

#include <algorithm>

#include "kernels/cuda/attention/key_tiles.cuh"
#include "kernels/cuda/attention/tile_order.h"

namespace plumbline::cuda {
namespace {

template <int kHeadDim, bool kGeneral>
struct MmaShape {
  static constexpr int kRows = kHeadDim == 512 ? 64 : 128;
  static constexpr int kChannels = std::min(kHeadDim, 256);
  static constexpr int kKeys = 64;
  // With one strip a warp, reading K and V from shared memory takes as long as multiplying them.
  // Two halve that, where the accumulators fit.
  static constexpr int kStrips = kHeadDim >= 256 || kGeneral ? 1 : 2;
  static constexpr int kThreads = kRows / (16 * kStrips) * kWarpLanes;
  static constexpr int kRowBytes = kHeadDim * 2;
  static constexpr int kSharedBytes = (kRows + kKeys) * kRowBytes + kKeys * kChannels * 2;
};

template <class T, int kHeadDim, bool kGeneral>
__global__ void __launch_bounds__((MmaShape<kHeadDim, kGeneral>::kThreads))
    flash_mma(const __grid_constant__ FlashArgs flash) {
  using Shape = MmaShape<kHeadDim, kGeneral>;
  constexpr int kKeys = Shape::kKeys;
  constexpr int kStrips = Shape::kStrips;
  const AttentionArgs& args = flash.attention;
  constexpr int kChannels = Shape::kChannels;
  constexpr int kSlices = kHeadDim / kChannels;
  const int channel = block_index() % kSlices * kChannels;
  const TilePlace place = place_of(flash.order, block_index() / kSlices);
  const int kv_head = place.stream % args.kv_heads;
  QueryTile tile = query_tile(args, place.stream / args.kv_heads, kv_head * args.group, args.group,
                              place.row_tile * Shape::kRows, Shape::kRows);
  if constexpr (kGeneral) tile = without_idle_queries(args, tile);
  const KeySpan span = tile.seen_by_any;

  const SharedTile<Shape::kRows> queries = {shared_base()};
  const SharedTile<kKeys> k_tile = {queries.base + Shape::kRows * Shape::kRowBytes};
  const SharedTile<kKeys> v_tile = {k_tile.base + kKeys * Shape::kRowBytes};
  constexpr int kWarpKeys = kKeys * kWarpLanes / Shape::kThreads;
  const KeyGather<T, kWarpKeys> gather = {args, warp_index() * kWarpKeys};
  SlotPlace found = {};
  const auto copy = [&](SharedTile<kKeys> to, const Rows& from, int width, int key) {
    copy_keys<kHeadDim, Shape::kThreads>(to, row_at<T>(from, tile.batch, key, kv_head),
                                         from.strides[1], span.end - key, fresh_thread_index(),
                                         width);
  };
  const auto fetch_keys = [&](int key) {
    if constexpr (kGeneral) {
      found = gather.locate(tile.batch, {key, span.end});
      gather.template fetch<kHeadDim>(k_tile, false, found, kv_head);
    } else {
      copy(k_tile, args.k, args.head_dim, key);
    }
    commit_copies();
  };
  if (span.size() > 0) {
    copy_queries<T, kHeadDim>(queries, args, tile, Shape::kThreads);
    fetch_keys(span.first);
  }

  const int warp_row = warp_index() * 16 * kStrips;
  const SharedTile<Shape::kRows> warp_queries = {queries.base + warp_row * kPanelRowBytes};
  OnlineSoftmax softmax[kStrips];
  float values[kStrips][kChannels / 8][4] = {};
#pragma unroll 1
  for (int key = span.first; key < span.end; key += kKeys) {
    await_copies<0>();
    if constexpr (kGeneral) gather.template expand<kHeadDim>(k_tile);
    sync_block();  // K has come, and every warp is done with the last V
    if constexpr (kGeneral) {
      gather.template fetch<kChannels>(v_tile, true, found, kv_head, channel);
    } else {
      copy(v_tile, args.v, args.value_dim, key);
    }
    commit_copies();
    float scores[kStrips][kKeys / 8][4] = {};
    multiply_keys<T, kHeadDim>(scores, warp_queries, k_tile);
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      mask_scores<T, kGeneral>(args, tile, tile.first_row + warp_row + 16 * strip, key,
                               scores[strip]);
      if constexpr (kGeneral)
        hide_idle_rows(args, tile, tile.first_row + warp_row + 16 * strip, scores[strip]);
    }
    uint32_t weights[kStrips][kKeys / 16][4];
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      softmax[strip].update(scores[strip], logit_per_score(args) * kLog2E);
      pack_weights<T>(weights[strip], scores[strip]);
    }

    await_copies<0>();
    if constexpr (kGeneral) gather.template expand<kChannels>(v_tile);
    sync_block();  // V has come, and every warp is done with K
    if (key + kKeys < span.end) fetch_keys(key + kKeys);
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) softmax[strip].apply_fade(values[strip]);
    multiply_values<T, kChannels>(values, weights, v_tile);
  }

#pragma unroll
  for (int strip = 0; strip < kStrips; ++strip) {
    store_rows<T>(args, tile, tile.first_row + warp_row + 16 * strip, softmax[strip], values[strip],
                  channel);
  }
}

template <class T, int kHeadDim, bool kGeneral>
TiledKernel<FlashArgs> mma_form() {
  using Shape = MmaShape<kHeadDim, kGeneral>;
  return {flash_mma<T, kHeadDim, kGeneral>,
          Shape::kThreads,
          Shape::kSharedBytes,
          Shape::kRows,
          Shape::kKeys,
          Shape::kChannels};
}

}  // namespace

TiledKernel<FlashArgs> flash_mma_kernel(DType dtype, int head_dim, bool general) {
  return with_tile_shape<kWidestTile>(dtype, head_dim, [=]<class T, class Dim>(T, Dim) {
    return general ? mma_form<T, Dim::value, true>()
                   : mma_form<T, Dim::value, Dim::value == kWidestTile>();
  });
}

}  // namespace plumbline::cuda
