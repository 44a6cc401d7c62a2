// Decode: few queries over many keys. A block takes one split of one KV head's keys, for up to 16
// rows of its query group, so each key is read once. Its warps take turns at the key tiles, each
// through its own ring of asynchronous copies, and meet only at the end.

#include <algorithm>

#include "kernels/cuda/attention/key_tiles.cuh"
#include "kernels/cuda/attention/partials.cuh"

namespace plumbline::cuda {
namespace {

// A block has 32 KB of copies in flight for each stage, or more for heads above 128. One
// stage is about what covers the latency of a multiprocessor's share of the bandwidth.
template <int kHeadDim>
struct DecodeShape {
  static constexpr int kWarps = kHeadDim == 512 ? 2 : 4;
  static constexpr int kChannels = std::min(kHeadDim, 256);
  static constexpr int kThreads = kWarps * kWarpLanes;
  static constexpr int kRows = 16;
  static constexpr int kKeys = kHeadDim == 64 ? 32 : 16;
  static constexpr int kTileBytes = kKeys * kHeadDim * 2;
  static constexpr int kStageBytes = kTileBytes + kKeys * kChannels * 2;
  static constexpr int kQueryBytes = kRows * kHeadDim * 2;

  // The rings follow the queries.
  static PLUMBLINE_DEVICE SharedAddress ring(int warp, int stages) {
    return shared_base() + kQueryBytes + warp * stages * kStageBytes;
  }

  // At the end a warp's ring holds its rows, each followed by its totals.
  static constexpr int kResultPitch = (kChannels + 8) * sizeof(float);
  static_assert(kRows * kResultPitch <= 2 * kStageBytes);
};

template <class Shape>
PLUMBLINE_DEVICE void publish_rows(SharedAddress ring, const OnlineSoftmax& softmax,
                                   const float (&values)[Shape::kChannels / 8][4]) {
  const int lane = thread_index() % kWarpLanes;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const SharedAddress row = ring + (8 * half + lane / 4) * Shape::kResultPitch;
#pragma unroll
    for (int block = 0; block < Shape::kChannels / 8; ++block) {
      store_shared(row + (block * 8 + lane % 4 * 2) * sizeof(float),
                   Vector<float, 2>{{values[block][2 * half], values[block][2 * half + 1]}});
    }
    const Totals totals = {{softmax.top[half], softmax.row_sum(half)}};
    if (lane % 4 == 0) store_shared(row + Shape::kChannels * sizeof(float), totals);
  }
}

template <class T, class Shape>
PLUMBLINE_DEVICE void merge_warps(const DecodeArgs& decode, const QueryTile& tile, int split,
                                  int first_channel) {
  constexpr int kChannels = Shape::kChannels;
  const AttentionArgs& args = decode.attention;
  const Partials& partials = decode.partials;
  const int items = (tile.end_row - tile.first_row) * kChannels;
#pragma unroll 1
  for (int item = 4 * thread_index(); item < items; item += 4 * Shape::kThreads) {
    const int channel = first_channel + item % kChannels;
    if (channel >= args.value_dim) continue;
    PartialRow merged;
#pragma unroll
    for (int warp = 0; warp < Shape::kWarps; ++warp) {
      const SharedAddress row =
          Shape::ring(warp, decode.stages) + item / kChannels * Shape::kResultPitch;
      merged.absorb({load_shared<Totals>(row + kChannels * sizeof(float)),
                     load_shared<Four>(row + item % kChannels * sizeof(float))},
                    logit_per_score(args) * kLog2E);
    }
    const int row = tile.first_row + item / kChannels;
    if (partials.splits == 1) {
      merged.finish<T>(args, tile.batch, tile.token(row), tile.head(row), channel);
      continue;
    }
    const int64_t place = partial_place(args, partials, tile, row, split);
    store(reinterpret_cast<Four*>(partials.values + place * args.value_dim + channel),
          merged.values);
    if (channel == 0) store(reinterpret_cast<Totals*>(partials.totals) + place, merged.totals);
  }
}

template <class T, int kHeadDim, bool kGeneral>
__global__ void __launch_bounds__(DecodeShape<kHeadDim>::kThreads)
    split_decode(const __grid_constant__ DecodeArgs decode) {
  using Shape = DecodeShape<kHeadDim>;
  constexpr int kKeys = Shape::kKeys;
  const AttentionArgs& args = decode.attention;
  allow_next_kernel();
  constexpr int kChannels = Shape::kChannels;
  constexpr int kSlices = kHeadDim / kChannels;
  const int channel = block_index() % kSlices * kChannels;
  const int item = block_index() / kSlices;
  const int split = item / decode.row_tiles % decode.partials.splits;
  const int stream = item / decode.row_tiles / decode.partials.splits;
  const int kv_head = stream % args.kv_heads;
  QueryTile tile = query_tile(args, stream / args.kv_heads, kv_head * args.group, args.group,
                              item % decode.row_tiles * Shape::kRows, Shape::kRows);
  if constexpr (kGeneral) tile = without_idle_queries(args, tile);

  // The splits share the keys there are now, whatever the cache's capacity.
  const int key_tiles = steps_over(tile.seen_by_any.size(), kKeys);
  const int split_tiles = steps_over(key_tiles, decode.partials.splits);
  const int end_tile = lesser((split + 1) * split_tiles, key_tiles);
  const int warp = warp_index();
  const int first_tile = split * split_tiles + warp;

  const SharedAddress ring = Shape::ring(warp, decode.stages);
  const auto keys_in = [&](int stage) {
    return SharedTile<kKeys>{ring + stage * Shape::kStageBytes};
  };
  const auto values_in = [&](int stage) {
    return SharedTile<kKeys>{keys_in(stage).base + Shape::kTileBytes};
  };
  const KeyGather<T, kKeys> gather = {args, 0};
  const auto locate = [&](int key_tile) {
    const KeySpan all = tile.seen_by_any;
    return kGeneral ? gather.locate(tile.batch, {all.first + key_tile * kKeys, all.end})
                    : SlotPlace{};
  };
  const auto fetch = [&](int key_tile, int stage, SlotPlace found) {
    if (key_tile < end_tile) {
      if constexpr (kGeneral) {
        gather.template fetch<kHeadDim>(keys_in(stage), false, found, kv_head);
        gather.template fetch<kChannels>(values_in(stage), true, found, kv_head, channel);
      } else {
        const int key = tile.seen_by_any.first + key_tile * kKeys;
        const auto copy = [&](SharedTile<kKeys> to, const Rows& from, int width) {
          copy_keys<kHeadDim, kWarpLanes>(to, row_at<T>(from, tile.batch, key, kv_head),
                                          from.strides[1], tile.seen_by_any.end - key,
                                          thread_index() % kWarpLanes, width);
        };
        copy(keys_in(stage), args.k, args.head_dim);
        copy(values_in(stage), args.v, args.value_dim);
      }
    }
    commit_copies();
  };

  const SharedTile<Shape::kRows> queries = {shared_base()};
  copy_queries<T, kHeadDim>(queries, args, tile, Shape::kThreads);
  commit_copies();
#pragma unroll 1
  for (int stage = 0; stage < decode.stages; ++stage) {
    const int key_tile = first_tile + stage * Shape::kWarps;
    fetch(key_tile, stage, locate(key_tile));
  }
  decode.stages == 3 ? await_copies<3>() : await_copies<2>();
  sync_block();

  OnlineSoftmax softmax;
  float values[1][kChannels / 8][4] = {};
  int stage = 0;
#pragma unroll 1
  for (int key_tile = first_tile; key_tile < end_tile; key_tile += Shape::kWarps) {
    // Its page is looked up first, so that the answer has come by the end of the step.
    const int later_tile = key_tile + decode.stages * Shape::kWarps;
    const SlotPlace found = locate(later_tile);
    decode.stages == 3 ? await_copies<2>() : await_copies<1>();
    if constexpr (kGeneral) {
      gather.template expand<kHeadDim>(keys_in(stage));
      gather.template expand<kChannels>(values_in(stage));
    }
    sync_warp();
    float scores[1][kKeys / 8][4] = {};
    multiply_keys<T, kHeadDim>(scores, queries, keys_in(stage));
    mask_scores<T, kGeneral>(args, tile, tile.first_row, tile.seen_by_any.first + key_tile * kKeys,
                             scores[0]);
    if constexpr (kGeneral) hide_idle_rows(args, tile, tile.first_row, scores[0]);
    softmax.update(scores[0], logit_per_score(args) * kLog2E);
    softmax.apply_fade(values[0]);
    uint32_t weights[1][kKeys / 16][4];
    pack_weights<T>(weights[0], scores[0]);
    multiply_values<T, kChannels>(values, weights, values_in(stage));
    sync_warp();
    fetch(later_tile, stage, found);
    stage = stage + 1 == decode.stages ? 0 : stage + 1;
  }

  publish_rows<Shape>(ring, softmax, values[0]);
  sync_block();
  merge_warps<T, Shape>(decode, tile, split, channel);
}

}  // namespace

TiledKernel<DecodeArgs> decode_kernel(DType dtype, int head_dim, int stages, bool general) {
  return with_tile_shape<kWidestTile>(dtype, head_dim, [=]<class T, class Dim>(T, Dim) {
    using Shape = DecodeShape<Dim::value>;
    return TiledKernel<DecodeArgs>{general ? split_decode<T, Dim::value, true>
                                           : split_decode<T, Dim::value, Dim::value == kWidestTile>,
                                   Shape::kThreads,
                                   Shape::kQueryBytes + Shape::kWarps * stages * Shape::kStageBytes,
                                   Shape::kRows,
                                   Shape::kWarps * Shape::kKeys,
                                   Shape::kChannels};
  });
}

}  // namespace plumbline::cuda
