// Decode: few queries over many keys. A block takes one split of one KV head's keys, for up to 16
// rows of its query group, so each key is read once. Its warps take turns at the key tiles, each
// through its own ring of asynchronous copies, and meet only at the end.

#include "kernels/cuda/attention/key_tiles.cuh"

namespace plumbline::cuda {
namespace {

using Four = Vector<float, 4>;
using Totals = Vector<float, 2>;

// Four channels of one row, over some of its keys. The default is the state of no keys.
struct PartialRow {
  Totals totals = {{-INFINITY, 0}};  // the top score, and the sum of weights
  Four values = {};

  PLUMBLINE_DEVICE void absorb(const PartialRow& other, float log2_per_score) {
    const float top = fmaxf(totals.at[0], other.totals.at[0]);
    const float mine = fast_exp2((totals.at[0] - origin_of(top)) * log2_per_score);
    const float theirs = fast_exp2((other.totals.at[0] - origin_of(top)) * log2_per_score);
    totals = {{top, totals.at[1] * mine + other.totals.at[1] * theirs}};
#pragma unroll
    for (int i = 0; i < 4; ++i) values.at[i] = values.at[i] * mine + other.values.at[i] * theirs;
  }

  template <class T>
  PLUMBLINE_DEVICE void finish(const AttentionArgs& args, int batch, int token, int head,
                               int channel) const {
    const float factor = finish_row(args, batch, token, head, totals.at[0] * logit_per_score(args),
                                    totals.at[1], channel == 0);
    using Rounded = Vector<uint32_t, 2>;
    store(reinterpret_cast<Rounded*>(row_at<T>(args.out, batch, token, head) + channel),
          Rounded{{pack<T>(values.at[0] * factor, values.at[1] * factor),
                   pack<T>(values.at[2] * factor, values.at[3] * factor)}});
  }
};

// A block has 32 KB of copies in flight for each stage, or 64 KB at the largest head size. One
// stage is about what covers the latency of a multiprocessor's share of the bandwidth.
template <int kHeadDim>
struct DecodeShape {
  static constexpr int kWarps = 4;
  static constexpr int kThreads = kWarps * kWarpLanes;
  static constexpr int kRows = 16;
  static constexpr int kKeys = kHeadDim == 64 ? 32 : 16;
  static constexpr int kTileBytes = kKeys * kHeadDim * 2;
  static constexpr int kStageBytes = 2 * kTileBytes;
  static constexpr int kQueryBytes = kRows * kHeadDim * 2;

  // The rings follow the queries.
  static PLUMBLINE_DEVICE SharedAddress ring(int warp, int stages) {
    return shared_base() + kQueryBytes + warp * stages * kStageBytes;
  }

  // At the end a warp's ring holds its rows, each followed by its totals.
  static constexpr int kResultPitch = (kHeadDim + 8) * sizeof(float);
  static_assert(kRows * kResultPitch <= 2 * kStageBytes);
};

template <int kHeadDim>
PLUMBLINE_DEVICE void publish_rows(SharedAddress ring, const OnlineSoftmax& softmax,
                                   const float (&values)[kHeadDim / 8][4]) {
  const int lane = thread_index() % kWarpLanes;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const SharedAddress row = ring + (8 * half + lane / 4) * DecodeShape<kHeadDim>::kResultPitch;
#pragma unroll
    for (int block = 0; block < kHeadDim / 8; ++block) {
      store_shared(row + (block * 8 + lane % 4 * 2) * sizeof(float),
                   Vector<float, 2>{{values[block][2 * half], values[block][2 * half + 1]}});
    }
    const Totals totals = {{softmax.top[half], softmax.row_sum(half)}};
    if (lane % 4 == 0) store_shared(row + kHeadDim * sizeof(float), totals);
  }
}

template <class T, int kHeadDim>
PLUMBLINE_DEVICE void merge_warps(const DecodeArgs& decode, const QueryTile& tile, int split) {
  using Shape = DecodeShape<kHeadDim>;
  const AttentionArgs& args = decode.attention;
  const int items = (tile.end_row - tile.first_row) * kHeadDim;
#pragma unroll 1
  for (int item = 4 * thread_index(); item < items; item += 4 * Shape::kThreads) {
    const int channel = item % kHeadDim;
    PartialRow merged;
#pragma unroll
    for (int warp = 0; warp < Shape::kWarps; ++warp) {
      const SharedAddress row =
          Shape::ring(warp, decode.stages) + item / kHeadDim * Shape::kResultPitch;
      merged.absorb({load_shared<Totals>(row + kHeadDim * sizeof(float)),
                     load_shared<Four>(row + channel * sizeof(float))},
                    logit_per_score(args) * kLog2E);
    }
    const int token = tile.token(tile.first_row + item / kHeadDim);
    const int head = tile.head(tile.first_row + item / kHeadDim);
    if (decode.splits == 1) {
      merged.finish<T>(args, tile.batch, token, head, channel);
      continue;
    }
    const int64_t place =
        int64_t{(tile.batch * args.tokens + token) * args.heads + head} * decode.splits + split;
    store(reinterpret_cast<Four*>(decode.values + place * kHeadDim + channel), merged.values);
    if (channel == 0) store(reinterpret_cast<Totals*>(decode.totals) + place, merged.totals);
  }
}

template <class T, int kHeadDim, bool kGeneral>
__global__ void __launch_bounds__(DecodeShape<kHeadDim>::kThreads)
    split_decode(const __grid_constant__ DecodeArgs decode) {
  using Shape = DecodeShape<kHeadDim>;
  constexpr int kKeys = Shape::kKeys;
  const AttentionArgs& args = decode.attention;
  allow_next_kernel();
  const int split = block_index() / decode.row_tiles % decode.splits;
  const int stream = block_index() / decode.row_tiles / decode.splits;
  const int kv_head = stream % args.kv_heads;
  QueryTile tile = query_tile(args, stream / args.kv_heads, kv_head * args.group, args.group,
                              block_index() % decode.row_tiles * Shape::kRows, Shape::kRows);
  if constexpr (kGeneral) tile = without_idle_queries(args, tile);

  // The splits share the keys there are now, whatever the cache's capacity.
  const int key_tiles = steps_over(tile.seen_by_any.size(), kKeys);
  const int split_tiles = steps_over(key_tiles, decode.splits);
  const int end_tile = lesser((split + 1) * split_tiles, key_tiles);
  const int warp = warp_index();
  const int first_tile = split * split_tiles + warp;

  const SharedAddress ring = Shape::ring(warp, decode.stages);
  const auto keys_in = [&](int stage) {
    return SharedTile<kKeys>{ring + 2 * stage * Shape::kTileBytes};
  };
  const auto values_in = [&](int stage) {
    return SharedTile<kKeys>{ring + (2 * stage + 1) * Shape::kTileBytes};
  };
  const auto fetch = [&](int key_tile, int stage) {
    if (key_tile < end_tile) {
      const int key = tile.seen_by_any.first + key_tile * kKeys;
      const int present = tile.seen_by_any.end - key;
      const int lane = thread_index() % kWarpLanes;
      if constexpr (kGeneral) {
        const KeySpan keys = {key, key + present};
        gather_keys<T, kHeadDim, kWarpLanes>(keys_in(stage), args.cache, args.k,
                                             args.cache.k_scales, tile.batch, keys, kv_head, lane);
        gather_keys<T, kHeadDim, kWarpLanes>(values_in(stage), args.cache, args.v,
                                             args.cache.v_scales, tile.batch, keys, kv_head, lane);
      } else {
        copy_keys<kHeadDim, kWarpLanes>(keys_in(stage), row_at<T>(args.k, tile.batch, key, kv_head),
                                        args.k.strides[1], present, lane);
        copy_keys<kHeadDim, kWarpLanes>(values_in(stage),
                                        row_at<T>(args.v, tile.batch, key, kv_head),
                                        args.v.strides[1], present, lane);
      }
    }
    commit_copies();
  };

  const SharedTile<Shape::kRows> queries = {shared_base()};
  copy_queries<T, kHeadDim>(queries, args, tile);
  commit_copies();
#pragma unroll 1
  for (int stage = 0; stage < decode.stages; ++stage) {
    fetch(first_tile + stage * Shape::kWarps, stage);
  }
  decode.stages == 3 ? await_copies<3>() : await_copies<2>();
  sync_block();

  OnlineSoftmax softmax;
  float values[1][kHeadDim / 8][4] = {};
  int stage = 0;
#pragma unroll 1
  for (int key_tile = first_tile; key_tile < end_tile; key_tile += Shape::kWarps) {
    decode.stages == 3 ? await_copies<2>() : await_copies<1>();
    sync_warp();
    float scores[1][kKeys / 8][4] = {};
    multiply_keys<T, kHeadDim>(scores, queries, keys_in(stage));
    mask_scores<T>(args, tile, tile.first_row, tile.seen_by_any.first + key_tile * kKeys,
                   scores[0]);
    if constexpr (kGeneral) hide_idle_rows(args, tile, tile.first_row, scores[0]);
    softmax.update(scores[0], logit_per_score(args) * kLog2E);
    softmax.apply_fade(values[0]);
    uint32_t weights[1][kKeys / 16][4];
    pack_weights<T>(weights[0], scores[0]);
    multiply_values<T, kHeadDim>(values, weights, values_in(stage));
    sync_warp();
    fetch(key_tile + decode.stages * Shape::kWarps, stage);
    stage = stage + 1 == decode.stages ? 0 : stage + 1;
  }

  publish_rows<kHeadDim>(ring, softmax, values[0]);
  sync_block();
  merge_warps<T, kHeadDim>(decode, tile, split);
}

template <class T>
__global__ void __launch_bounds__(DecodeArgs::kMergeThreads, 1)
    merge_splits(const __grid_constant__ DecodeArgs decode) {
  constexpr int kAtOnce = 16;  // loads in flight together: this kernel is all latency
  const AttentionArgs& args = decode.attention;
  const int row_threads = args.head_dim / 4;
  const int row =
      block_index() * (DecodeArgs::kMergeThreads / row_threads) + thread_index() / row_threads;
  const int channel = thread_index() % row_threads * 4;
  await_previous_kernel();
  if (row >= args.batch * args.tokens * args.heads) return;

  PartialRow merged;
#pragma unroll 1
  for (int first = 0; first < decode.splits; first += kAtOnce) {
    PartialRow parts[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i >= decode.splits) continue;
      const int64_t place = int64_t{row} * decode.splits + first + i;
      parts[i] = {load(reinterpret_cast<Totals*>(decode.totals) + place),
                  load(reinterpret_cast<Four*>(decode.values + place * args.head_dim + channel))};
    }
#pragma unroll
    for (const PartialRow& part : parts) merged.absorb(part, logit_per_score(args) * kLog2E);
  }
  merged.finish<T>(args, row / args.heads / args.tokens, row / args.heads % args.tokens,
                   row % args.heads, channel);
}

}  // namespace

TiledKernel<DecodeArgs> decode_kernel(DType dtype, int head_dim, int stages, bool general) {
  return with_tile_shape(dtype, head_dim, [=]<class T, class Dim>(T, Dim) {
    using Shape = DecodeShape<Dim::value>;
    return TiledKernel<DecodeArgs>{
        general ? split_decode<T, Dim::value, true> : split_decode<T, Dim::value, false>,
        Shape::kThreads, Shape::kQueryBytes + Shape::kWarps * stages * Shape::kStageBytes,
        Shape::kRows, Shape::kWarps * Shape::kKeys};
  });
}

Entry<DecodeArgs> merge_splits_kernel(DType dtype) {
  return dtype == DType::f16 ? merge_splits<Half> : merge_splits<BFloat16>;
}

}  // namespace plumbline::cuda
