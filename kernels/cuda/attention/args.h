#pragma once

#include "kernels/cuda/device/args.h"
#include "kernels/cuda/ptx/tensor_map.h"

namespace plumbline::cuda {

enum class MaskKind : uint8_t { none, boolean, additive };

// AttentionParams, as every attention kernel takes them.
struct AttentionArgs {
  Rows q, k, v, out, lse, mask;
  const float* sinks;
  const float* alibi_slopes;
  const int32_t* kv_lens;
  const int32_t* kv_starts;
  int batch, tokens, slots, heads, kv_heads, group, head_dim, value_dim, window;
  float scale, softcap;
  float scale_over_softcap;
  MaskKind mask_kind;
  bool causal;
  // Only the general form of a kernel reads these: it takes q_lens, and paged or quantised caches.
  const int32_t* q_lens;
  CacheArgs cache;

  int widest_head() const { return head_dim > value_dim ? head_dim : value_dim; }
};

// A tensor-core kernel for one dtype and head size, with the geometry it was compiled for.
template <class Args>
struct TiledKernel {
  Entry<Args> entry;
  int threads;
  int shared_bytes;
  int rows;  // queries of a block
  int keys;  // that a block takes in one step
  // Of the output. Registers hold no more, so each such slice of a wider head has its own blocks.
  int channels;
};

inline constexpr int kWidestTile = 512;
inline constexpr int kWidestHopperTile = 256;

struct VanillaArgs {
  static constexpr int kThreads = 128;
  static constexpr int kResidentBlocks = 8;  // on a multiprocessor
  // Two reductions' scratch, then 8 partial sums for each thread. The query follows, in fp32.
  static constexpr int kFixedSharedBytes = (8 + kThreads * 8) * sizeof(float);

  AttentionArgs attention;
  float* scores;  // [blocks, slots]
};
Entry<VanillaArgs> vanilla_kernel(DType dtype, bool wide, bool general);

// With several splits of the keys, what each leaves for the merge.
struct Partials {
  int splits;
  float* values;  // [B, T, H, splits, D]
  float* totals;  // [B, T, H, splits, 2]: the top score and the sum of weights
};

struct MergeArgs {
  static constexpr int kThreads = 64;

  AttentionArgs attention;
  Partials partials;
};
// One thread for every four channels of the output.
Entry<MergeArgs> merge_splits_kernel(DType dtype);

struct DecodeArgs {
  AttentionArgs attention;
  int row_tiles;
  int stages;  // of each warp's ring of copies: 2 or 3
  Partials partials;
};
TiledKernel<DecodeArgs> decode_kernel(DType dtype, int head_dim, int stages, bool general);

// For wide heads whose values are the first channels of their keys, which are then loaded once.
inline constexpr int kWidestJointKeys = 576;
TiledKernel<DecodeArgs> joint_cache_kernel(DType dtype);

// A flash kernel's work is `row_tiles` tiles of queries in each of `streams` heads. It is done a
// section of streams at a time, whose keys fit in L2 together.
struct TileOrder {
  int row_tiles, streams, section_streams;
};

struct FlashArgs {
  AttentionArgs attention;
  TileOrder order;  // a stream is a KV head, whose group of query heads shares the rows of a tile
};
TiledKernel<FlashArgs> flash_mma_kernel(DType dtype, int head_dim, bool general);

struct HopperFlashArgs {
  TensorMap q, k, v;
  AttentionArgs attention;
  TileOrder order;  // a stream is a query head or, gathered, one split of a KV head
  Partials partials;
};
// The gathered form has no use for the maps. It is also the general form.
TiledKernel<HopperFlashArgs> flash_wgmma_kernel(DType dtype, int head_dim, bool gathered);

// The steps around cuBLASLt's two products, for some tokens of some sequences. A block takes a row;
// rows run over [sequences, H, tokens].
struct ScoreRowsArgs {
  static constexpr int kMaxThreads = 512;
  static constexpr int kSharedBytes = 2 * kMaxThreads / 32 * sizeof(float);

  AttentionArgs attention;
  int first_sequence, first_token, tokens;
  int first_key, keys;  // what the products cover
  int64_t pitch;        // of the rows of scores and weights
  float* scores;
  void* weights;   // in the op's dtype, not normalised
  float* factors;  // one a row: what normalises it
  float* values;   // [rows, D]: weights times V
};
Entry<ScoreRowsArgs> softmax_rows_kernel(DType dtype);
Entry<ScoreRowsArgs> normalise_rows_kernel(DType dtype);

}  // namespace plumbline::cuda
