#include "kernels/cuda/attention/plan.h"

namespace plumbline::cuda {
namespace {

Rounding tensor_core_rounding(const AttentionArgs& args) {
  return Rounding::probabilities | Rounding::truncating_accumulator |
         (args.cache.codes != CodeKind::none ? Rounding::dequantised : Rounding::none);
}

std::string attention_name(const std::string& stem, const AttentionParams& params,
                           bool wide = true) {
  return kernel_name(cache_kernel_stem(stem, params.k, params.page_table), params.q.dtype, wide);
}

// Up to this many query rows for each KV head, reading the keys takes longer than multiplying.
constexpr int kMaxDecodeRows = 64;

bool is_decode(const AttentionArgs& args) {
  return args.tokens == 1 || args.tokens * args.group <= kMaxDecodeRows;
}

// The most keys that some consecutive tokens can see between them.
int64_t most_keys(const AttentionArgs& args) {
  return args.causal && args.window > 0 ? std::min(args.slots, args.window + args.tokens)
                                        : args.slots;
}

// The number of splits that ends soonest, if the blocks are shared out evenly among the
// multiprocessors and each costs its keys and a fixed amount besides.
int choose_splits(int64_t blocks_per_split, int64_t keys, int step, int multiprocessors,
                  bool ragged) {
  constexpr int kMaxSplits = 64;
  constexpr int kFixedSteps = 2;
  // Unequal lengths even out only if a long sequence is many blocks.
  constexpr int kMaxRaggedSteps = 32;
  const int64_t steps = ceil_div(keys, step);
  int best = ragged ? as_int(std::min<int64_t>(ceil_div(steps, kMaxRaggedSteps), kMaxSplits)) : 1;
  const auto cost = [&](int splits) {
    return ceil_div(blocks_per_split * splits, multiprocessors) *
           (ceil_div(steps, splits) + kFixedSteps);
  };
  for (int splits = best + 1; splits <= kMaxSplits; ++splits) {
    // More splits mean more to merge, so they must gain more than a twentieth.
    if (20 * cost(splits) < 19 * cost(best)) best = splits;
  }
  return best;
}

// Launches a kernel whose `args` have Partials, and then their merge.
template <class Args>
Plan split_plan(Runtime& runtime, const AttentionParams& params, const std::string& stem,
                Entry<Args> kernel, const Grid& grid, const Args& args) {
  const int splits = args.partials.splits;
  const int64_t rows = params.q.rows();
  const int64_t partial_rows = splits > 1 ? rows * splits : 0;
  WorkspaceLayout layout;
  const int64_t values = layout.add(partial_rows * params.v.width() * size_of(DType::f32));
  const int64_t totals = layout.add(partial_rows * 2 * size_of(DType::f32));
  const Entry<MergeArgs> merge = merge_splits_kernel(params.q.dtype);
  const Grid merge_grid = {.blocks = ceil_div(rows * params.v.width() / 4, MergeArgs::kThreads),
                           .threads = MergeArgs::kThreads,
                           .starts_early = runtime.chip().arch == Arch::sm90a};
  return {.name = attention_name(stem, params) + "_split" + std::to_string(splits),
          .rounding = tensor_core_rounding(args.attention),
          .workspace_bytes = layout.bytes(),
          .run = [=, &runtime](std::byte* workspace) {
            Args placed = args;
            placed.partials = {splits, reinterpret_cast<float*>(workspace + values),
                               reinterpret_cast<float*>(workspace + totals)};
            runtime.launch(kernel, grid, placed);
            if (splits > 1) runtime.launch(merge, merge_grid, {args.attention, placed.partials});
          }};
}

bool has_joint_cache(const AttentionParams& p) {
  return p.v.data == p.k.data && p.v.strides == p.k.strides && !p.k_scales && !p.q_lens &&
         p.k.width() > kWidestHopperTile && p.k.width() <= kWidestJointKeys &&
         p.v.width() < p.k.width() && p.v.width() <= kWidestTile;
}

Plan plan_decode(Runtime& runtime, const AttentionParams& params, const AttentionArgs& args) {
  const DType dtype = params.q.dtype;
  const Chip chip = runtime.chip();
  const int dim = args.widest_head();
  const int stages = decode_kernel(dtype, dim, 3, false).shared_bytes <= chip.shared_bytes ? 3 : 2;
  const bool joint = has_joint_cache(params);
  const TiledKernel<DecodeArgs> kernel =
      joint ? joint_cache_kernel(dtype)
            : decode_kernel(dtype, dim, stages, needs_general_form(params));
  const int row_tiles = as_int(ceil_div(args.tokens * args.group, kernel.rows));
  const int64_t blocks_per_split =
      int64_t{args.batch} * args.kv_heads * row_tiles * ceil_div(dim, kernel.channels);
  const bool ragged = args.batch > 1 && (args.kv_lens != nullptr || args.kv_starts != nullptr);
  const int splits =
      choose_splits(blocks_per_split, most_keys(args), kernel.keys, chip.multiprocessors, ragged);
  return split_plan(runtime, params, joint ? "joint_cache_mma" : "decode_mma", kernel.entry,
                    {blocks_per_split * splits, kernel.threads, kernel.shared_bytes},
                    {args, row_tiles, stages, {splits}});
}

// Half of L2, as each of its two partitions keeps its own copy of what its multiprocessors read.
TileOrder tile_order(const AttentionArgs& args, const Chip& chip, int row_tiles,
                     int streams_per_kv_head) {
  const int64_t kv_head_bytes =
      int64_t{args.slots} * (args.head_dim + args.value_dim) * size_of(DType::f16);
  const int64_t kv_heads = int64_t{args.batch} * args.kv_heads;
  const int64_t fitting = std::max<int64_t>(chip.l2_bytes / 2 / kv_head_bytes, 1);
  const int64_t per_section = ceil_div(kv_heads, ceil_div(kv_heads, fitting));
  return {row_tiles, as_int(kv_heads * streams_per_kv_head),
          as_int(per_section * streams_per_kv_head)};
}

Plan plan_flash_mma(Runtime& runtime, const AttentionParams& params, const AttentionArgs& args) {
  const TiledKernel<FlashArgs> kernel =
      flash_mma_kernel(params.q.dtype, args.widest_head(), needs_general_form(params));
  const int row_tiles = as_int(ceil_div(args.tokens * args.group, kernel.rows));
  const TileOrder order = tile_order(args, runtime.chip(), row_tiles, 1);
  const int64_t blocks = ceil_div(args.widest_head(), kernel.channels) * order.streams * row_tiles;
  return one_launch(runtime, attention_name("flash_mma", params), kernel.entry,
                    {blocks, kernel.threads, kernel.shared_bytes}, {args, order},
                    tensor_core_rounding(args));
}

bool suits_tma(const TensorView& view) {
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t stride = view.strides[axis];
    if (view.shape[axis] > 1 && (stride < view.width() || stride >= int64_t{1} << 39)) return false;
  }
  return true;
}

// The axes of [B, T, H, D] in TMA's order are D, T, H, B.
TensorMap map_of(Runtime& runtime, const TensorView& view, int box_rows) {
  TensorMapLayout layout = {.data = view.data, .box_rows = static_cast<uint32_t>(box_rows)};
  layout.sizes[0] = view.width();
  size_t place = 0;
  for (const int axis : {1, 2, 0}) {
    const int64_t stride = view.shape[axis] > 1 ? view.strides[axis] : view.width();
    layout.byte_strides[place] = stride * size_of(view.dtype);
    layout.sizes[++place] = view.shape[axis];
  }
  return runtime.tensor_map(layout);
}

// TMA loads one head's tokens, so a short chunk would leave rows of its tiles empty, and
// multiprocessors idle. The gathered form packs a group's heads into a tile, and splits the keys.
// The choice is made for one sequence, so that the rest of a batch does not change it.
Plan plan_flash_wgmma(Runtime& runtime, const AttentionParams& params, const AttentionArgs& args) {
  constexpr int kMaxShortTokens = 512;
  const Chip chip = runtime.chip();
  TiledKernel<HopperFlashArgs> kernel =
      flash_wgmma_kernel(params.q.dtype, args.widest_head(), true);
  const auto grid_of = [&](const TileOrder& order) {
    const int64_t tiles = int64_t{order.streams} * order.row_tiles;
    return Grid{std::min<int64_t>(tiles, chip.multiprocessors), kernel.threads,
                kernel.shared_bytes};
  };
  const int row_tiles = as_int(ceil_div(args.tokens, kernel.rows));
  const int packed_tiles = as_int(ceil_div(int64_t{args.tokens} * args.group, kernel.rows));
  const bool is_short = args.tokens <= kMaxShortTokens;
  const auto splits_for = [&](int64_t batch) {
    return choose_splits(batch * args.kv_heads * packed_tiles, most_keys(args), kernel.keys,
                         chip.multiprocessors, false);
  };
  const bool may_split = is_short && splits_for(1) > 1;
  if (may_split || (is_short && packed_tiles < row_tiles * args.group) ||
      needs_general_form(params) || !suits_tma(params.q) || !suits_tma(params.k) ||
      !suits_tma(params.v)) {
    const int splits = may_split ? splits_for(args.batch) : 1;
    const TileOrder order = tile_order(args, chip, packed_tiles, splits);
    Plan plan = split_plan(runtime, params, "flash_wgmma_packed", kernel.entry, grid_of(order),
                           {.attention = args, .order = order, .partials = {splits}});
    plan.batch_invariant = !may_split;
    return plan;
  }
  kernel = flash_wgmma_kernel(params.q.dtype, args.widest_head(), false);
  const TileOrder order = tile_order(args, chip, row_tiles, args.group);
  return one_launch(runtime, kernel_name("flash_wgmma", params.q.dtype), kernel.entry,
                    grid_of(order),
                    {map_of(runtime, params.q, kernel.rows),
                     map_of(runtime, params.k, kernel.keys),
                     map_of(runtime, params.v, kernel.keys),
                     args,
                     order,
                     {1}},
                    tensor_core_rounding(args));
}

Plan plan_vanilla(Runtime& runtime, const AttentionParams& params, const AttentionArgs& args) {
  const bool wide = !needs_general_form(params) && all_wide({params.k, params.v, params.out});
  const Entry<VanillaArgs> kernel =
      vanilla_kernel(params.q.dtype, wide, needs_general_form(params));
  const Grid grid = {std::min<int64_t>(params.q.rows(), VanillaArgs::kResidentBlocks *
                                                            runtime.chip().multiprocessors),
                     VanillaArgs::kThreads,
                     VanillaArgs::kFixedSharedBytes + as_int(args.head_dim * size_of(DType::f32))};
  return {.name = attention_name("vanilla", params, wide),
          .workspace_bytes = grid.blocks * args.slots * size_of(DType::f32),
          .batch_invariant = true,
          .run = [=, &runtime](std::byte* workspace) {
            runtime.launch(kernel, grid, {args, reinterpret_cast<float*>(workspace)});
          }};
}

}  // namespace

AttentionArgs attention_args(const AttentionParams& params) {
  const auto [batch, tokens, heads, head_dim] = params.q.shape;
  const int64_t slots = params.slots();
  const MaskKind mask_kind =
      params.mask.dtype == DType::boolean ? MaskKind::boolean : MaskKind::additive;
  return {.q = rows_of(params.q),
          .k = rows_of(params.k),
          .v = rows_of(params.v),
          .out = rows_of(params.out),
          .lse = rows_of(params.lse ? params.lse.split(2, heads) : params.lse),
          .mask = rows_of(params.mask),
          .sinks = params.sinks.as<float>(),
          .alibi_slopes = params.alibi_slopes.as<float>(),
          .kv_lens = params.kv_lens.as<int32_t>(),
          .kv_starts = params.kv_starts.as<int32_t>(),
          .batch = as_int(batch),
          .tokens = as_int(tokens),
          .slots = as_int(slots),
          .heads = as_int(heads),
          .kv_heads = as_int(params.k.shape[2]),
          .group = as_int(heads / params.k.shape[2]),
          .head_dim = as_int(head_dim),
          .value_dim = as_int(params.v.width()),
          .window = as_int(std::min(params.window, slots)),
          .scale = params.scale,
          .softcap = params.softcap,
          .scale_over_softcap = params.softcap > 0 ? params.scale / params.softcap : 0,
          .mask_kind = params.mask ? mask_kind : MaskKind::none,
          .causal = params.causal,
          .q_lens = params.q_lens.as<int32_t>(),
          .cache = cache_args(params.k, params.page_table, params.k_scales, params.v_scales)};
}

std::optional<std::string> flash_refusal(const AttentionParams& params, const Chip& chip) {
  const DType dtype = params.q.dtype;
  const int head_dim = as_int(std::max(params.k.width(), params.v.width()));
  const bool joint = has_joint_cache(params);
  if (size_of(dtype) != 2) return "flash takes fp16 and bf16: tensor cores would cut fp32 to TF32";
  if (head_dim > kWidestTile && !joint) return "flash takes a head_dim up to 512";
  if (!all_wide({params.q, params.k, params.v, params.out})) {
    return "flash needs the rows of q, k, v and out aligned to 16 bytes";
  }
  if (params.k_scales && head_dim / params.k_scales.width() % 16 != 0)
    return "flash needs a multiple of 16 channels for each scale";
  const int shared_bytes = joint ? joint_cache_kernel(dtype).shared_bytes
                           : is_decode(attention_args(params))
                               ? decode_kernel(dtype, head_dim, 2, false).shared_bytes
                               : flash_mma_kernel(dtype, head_dim, false).shared_bytes;
  if (shared_bytes > chip.shared_bytes) return "flash needs more shared memory than this GPU has";
  return std::nullopt;
}

template <>
Plan plan_op(Runtime& runtime, const AttentionParams& params, ProductPath path) {
  if (path != ProductPath::fused)
    return plan_gemm_attention(runtime, params, path == ProductPath::cublaslt_expanded);
  const AttentionArgs args = attention_args(params);
  if (params.vanilla || flash_refusal(params, runtime.chip())) {
    return plan_vanilla(runtime, params, args);
  }
  if (is_decode(args) || has_joint_cache(params)) return plan_decode(runtime, params, args);
  if (runtime.chip().arch == Arch::sm90a && args.widest_head() <= kWidestHopperTile)
    return plan_flash_wgmma(runtime, params, args);
  return plan_flash_mma(runtime, params, args);
}

}  // namespace plumbline::cuda
