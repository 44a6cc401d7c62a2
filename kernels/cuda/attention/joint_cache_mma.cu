// Attention over a cache whose values are the first channels of its keys, as in absorbed latent
// attention. A block takes 64 query rows through one split of the keys, and each tile of the cache
// serves both products. Two warps share each strip of 16 rows, and keep half of the channels each.

#include "kernels/cuda/attention/key_tiles.cuh"
#include "kernels/cuda/attention/partials.cuh"

namespace plumbline::cuda {
namespace {

struct JointShape {
  static constexpr int kRows = 64;
  static constexpr int kKeys = 32;
  static constexpr int kChannels = 256;
  static constexpr int kStrips = kRows / 16;
  static constexpr int kWarps = kStrips * kWidestTile / kChannels;
  static constexpr int kThreads = kWarps * kWarpLanes;
  static constexpr int kRowBytes = kWidestJointKeys * 2;
  static constexpr int kSharedBytes = (kRows + 2 * kKeys) * kRowBytes;
};

template <class T>
__global__ void __launch_bounds__(JointShape::kThreads)
    joint_cache(const __grid_constant__ DecodeArgs decode) {
  using Shape = JointShape;
  constexpr int kKeys = Shape::kKeys;
  const AttentionArgs& args = decode.attention;
  allow_next_kernel();
  // Neighbouring blocks read the same keys, which then come from L2.
  const int split = block_index() / decode.row_tiles % decode.partials.splits;
  const int stream = block_index() / decode.row_tiles / decode.partials.splits;
  const int kv_head = stream % args.kv_heads;
  const QueryTile tile = query_tile(args, stream / args.kv_heads, kv_head * args.group, args.group,
                                    block_index() % decode.row_tiles * Shape::kRows, Shape::kRows);
  const int split_keys =
      steps_over(steps_over(tile.seen_by_any.size(), kKeys), decode.partials.splits) * kKeys;
  const int first = tile.seen_by_any.first + split * split_keys;
  const int end = lesser(first + split_keys, tile.seen_by_any.end);

  const SharedTile<Shape::kRows> queries = {shared_base()};
  const auto cached = [&](int stage) {
    return SharedTile<kKeys>{queries.base + (Shape::kRows + stage * kKeys) * Shape::kRowBytes};
  };
  const KeyGather<T, kKeys / Shape::kWarps> gather = {args, warp_index() * (kKeys / Shape::kWarps)};
  const auto fetch = [&](int key, int stage) {
    gather.template fetch_plain<kWidestJointKeys>(cached(stage), args.k, args.head_dim,
                                                  gather.locate(tile.batch, {key, end}), kv_head);
    commit_copies();
  };
  if (first < end) {
    copy_queries<T, kWidestJointKeys>(queries, args, tile, Shape::kThreads);
    fetch(first, 0);
  }

  const int warp_row = warp_index() % Shape::kStrips * 16;
  const int channel = warp_index() / Shape::kStrips * Shape::kChannels;
  const bool has_work = tile.first_row + warp_row < tile.end_row && channel < args.value_dim;
  OnlineSoftmax softmax;
  float values[1][Shape::kChannels / 8][4] = {};
#pragma unroll 1
  for (int key = first, stage = 0; key < end; key += kKeys, stage ^= 1) {
    await_copies<0>();
    sync_block();  // this tile has come, and every warp is done with the last
    if (key + kKeys < end) fetch(key + kKeys, stage ^ 1);
    if (!has_work) continue;
    float scores[1][kKeys / 8][4] = {};
    multiply_keys<T, kWidestJointKeys>(
        scores, SharedTile<Shape::kRows>{queries.base + warp_row * kPanelRowBytes}, cached(stage));
    mask_scores<T, true>(args, tile, tile.first_row + warp_row, key, scores[0]);
    softmax.update(scores[0], logit_per_score(args) * kLog2E);
    softmax.apply_fade(values[0]);
    uint32_t weights[1][kKeys / 16][4];
    pack_weights<T>(weights[0], scores[0]);
    multiply_values<T, Shape::kChannels>(
        values, weights,
        SharedTile<kKeys>{cached(stage).base +
                          channel / kPanelColumns * SharedTile<kKeys>::kPanelBytes});
  }
  if (!has_work) return;
  if (decode.partials.splits == 1)
    return store_rows<T>(args, tile, tile.first_row + warp_row, softmax, values[0], channel);
  store_partial_rows(args, decode.partials, tile, tile.first_row + warp_row, split, softmax,
                     values[0], channel);
}

}  // namespace

TiledKernel<DecodeArgs> joint_cache_kernel(DType dtype) {
  using Shape = JointShape;
  return {dtype == DType::f16 ? joint_cache<Half> : joint_cache<BFloat16>,
          Shape::kThreads,
          Shape::kSharedBytes,
          Shape::kRows,
          Shape::kKeys,
          kWidestJointKeys};
}

}  // namespace plumbline::cuda
