// Attention for many queries. A task takes a tile of query panels through the keys, a block at a
// time, with everything transposed so that a query is a lane:
//
//   scores[key][query]    = K[key][channel] * Q[channel][query]
//   output[channel][query] += V[key][channel] * probabilities[key][query]
//
// The vanilla kernel is the same with one block of all the keys: it holds whole score rows, and
// never rescales. A decode step has too few queries to share out, so its keys are split as well.

#include "kernels/cpu/attention/block_stage.h"
#include "kernels/cpu/attention/cache_rows.h"

namespace plumbline::cpu {
namespace {

class Flash : public TiledKernel {
 public:
  Flash(const Machine& machine, const AttentionParams& params)
      : TiledKernel(machine),
        p_(params),
        functions_(target_.find<AttentionFunctions>()),
        cells_(machine.cells(params.q.dtype)),
        per_cell_(machine.uses_pairs(params.q.dtype) ? 2 : 1),
        groups_(params.q.shape[0] * params.k.shape[2]),
        rows_(query_rows(params)),
        panel_(target_.panel_rows()),
        dim_(params.q.width()),
        value_dim_(params.v.width()),
        depth_(ceil_div(dim_, per_cell_)),
        key_stride_(round_up(depth_, kMaxLanes) + kMaxLanes),
        channels_(round_up(value_dim_, cells_.tile_rows)),
        block_(params.vanilla ? round_up(params.slots(), kMaxKeyStep) : kBlockKeys),
        strip_stride_((block_ / per_cell_ + 1) * kStripCells),
        splits_(params.q.shape[1] > kMostSplitTokens || params.vanilla
                    ? 1
                    : std::min(ceil_div(params.slots(), kLeastSplitKeys), kMostSplits)),
        tile_panels_(panels_per_tile()),
        tiles_(ceil_div(rows_, tile_panels_ * panel_)),
        queries_(layout_.add(round_up(depth_, kMaxLanes) * panel_, threads_ * tile_panels_)),
        outputs_(layout_.add(channels_ * panel_, results() * tile_panels_)),
        softmaxes_(layout_.add(2 * panel_, results() * tile_panels_)),
        keys_(layout_.add(block_ * key_stride_, threads_)),
        values_(layout_.add(ceil_div(value_dim_, kStripCells) * strip_stride_, threads_)),
        scores_(layout_.add(block_ * panel_, threads_)),
        mask_(layout_.add(adds_to_scores(params) ? block_ * panel_ : 0, threads_)),
        stage_(machine, params, block_, layout_),
        staged_cells_(machine.cells(stage_.dtype())) {}

  void operator()(void* workspace) const {
    require_lengths_fit(p_);
    for_each_task(threads_, tasks(),
                  [&](int64_t task, int thread) { attend(tile_of(task, workspace, thread)); });
    if (splits_ == 1) return;
    for_each_task(threads_, groups_ * tiles_ * tile_panels_, [&](int64_t index, int thread) {
      merge(tile_of(index / tile_panels_ * splits_, workspace, thread), index % tile_panels_);
    });
  }

 private:
  static constexpr int64_t kBlockKeys = 128;
  static constexpr int64_t kMostSplitTokens = 4;
  static constexpr int64_t kLeastSplitKeys = 1024;
  static constexpr int64_t kMostSplits = 16;

  using NextBlock = std::array<CacheRows<kBlockKeys>, 2>;

  struct Tile {
    int64_t task;
    HeadGroup group;
    int64_t first_row;
    int64_t rows;
    void* workspace;
    int thread;
  };

  struct Panel {
    int64_t first_row;
    int64_t rows;
    int64_t vectors;
    float* queries;
    float* output;
    float* max;
    float* sum;
  };

  int64_t tasks() const { return groups_ * tiles_ * splits_; }
  // A split's result waits for the merge; any other is finished by its own thread.
  int64_t results() const { return splits_ > 1 ? tasks() : threads_; }

  // Each tile packs the keys anew, so tiles are as large as an L2 cache and the threads allow.
  // Split keys come from memory, and there the threads alone decide.
  int64_t panels_per_tile() const {
    const int64_t elements = (per_cell_ == 2 ? 576 : 192) * 128;
    const int64_t panels = ceil_div(rows_, panel_);
    if (splits_ > 1) return ceil_div(panels, ceil_div(threads_, groups_ * splits_));
    const int64_t tiles = std::max(ceil_div(panels, ceil_div(elements, dim_ * panel_)),
                                   ceil_div(threads_ > 1 ? 4 * threads_ : 1, groups_));
    return ceil_div(panels, tiles);
  }

  // Late queries see the most keys, so they go first and the last tasks are short.
  Tile tile_of(int64_t task, void* workspace, int thread) const {
    const int64_t first = (tiles_ - 1 - task / splits_ % tiles_) * tile_panels_ * panel_;
    return {task,      HeadGroup(p_, task / splits_ / tiles_),
            first,     std::min(tile_panels_ * panel_, rows_ - first),
            workspace, thread};
  }

  std::array<Lookahead, 2> block_lookaheads(const Tile& tile, KeyRange keys, NextBlock& rows,
                                            int64_t key_steps, int64_t value_steps) const {
    keys = keys.within({keys.begin, keys.begin + kBlockKeys});
    // Rows that hold both are fetched half during each product.
    const bool joint = values_lie_in_keys();
    const int64_t middle = keys.begin + kBlockKeys / 2;
    rows[0].list(tile.group, p_.k, p_.k_scales, joint ? keys.within({keys.begin, middle}) : keys);
    rows[1].list(tile.group, p_.v, p_.v_scales, joint ? keys.within({middle, keys.end}) : keys);
    return {Lookahead(std::span(rows[0].rows).first(rows[0].count), row_bytes(p_.k), key_steps),
            Lookahead(std::span(rows[1].rows).first(rows[1].count), row_bytes(joint ? p_.k : p_.v),
                      value_steps)};
  }

  // What to prefetch during each of a block's two products: the next block or, during the last, the
  // queries that this thread will probably take next, and this tile's outputs.
  std::array<Lookahead, 2> lookaheads(const Tile& tile, KeyRange next, NextBlock& rows) const {
    const int64_t panels = ceil_div(tile.rows, panel_);
    const int64_t key_steps = panels * kBlockKeys / cells_.tile_rows;
    const int64_t value_steps = panels * channels_ / cells_.tile_rows;
    if (!next.empty()) return block_lookaheads(tile, next, rows, key_steps, value_steps);
    const Tile later = tile_of(std::min(tile.task + threads_, tasks() - 1), nullptr, 0);
    return {later.group.lookahead(p_.q, later.first_row, later.rows, ceil_div(key_steps, 4)),
            tile.group.lookahead(p_.out, tile.first_row, tile.rows, value_steps)};
  }

  Panel panel_of(const Tile& tile, int64_t index, int64_t later_split = 0) const {
    const int64_t rows = std::min(panel_, tile.rows - index * panel_);
    const int64_t result =
        (splits_ > 1 ? tile.task + later_split : tile.thread) * tile_panels_ + index;
    float* softmax = softmaxes_.in(tile.workspace, result);
    return {tile.first_row + index * panel_,
            rows,
            ceil_div(rows, target_.lanes),
            queries_.in(tile.workspace, tile.thread * tile_panels_ + index),
            outputs_.in(tile.workspace, result),
            softmax,
            softmax + panel_};
  }

  void for_each_panel(const Tile& tile, const auto& body) const {
    for (int64_t index = 0; index * panel_ < tile.rows; ++index) body(panel_of(tile, index));
  }

  // Splits are whole blocks, and depend on their own sequence alone.
  KeyRange keys_of(const Tile& tile, int64_t later_split = 0) const {
    const KeyRange seen = tile.group.visible(tile.first_row, tile.first_row + tile.rows - 1);
    if (splits_ == 1) return seen;
    const KeyRange all = tile.group.visible(0, rows_ - 1);
    const int64_t first = all.begin - (all.begin - tile.group.first_key()) % block_;
    const int64_t length =
        std::max(round_up(ceil_div(all.end - first, kMostSplits), block_), kLeastSplitKeys);
    const int64_t begin = first + (tile.task % splits_ + later_split) * length;
    return seen.within({begin, begin + length});
  }

  // Into the first split's panel.
  void merge(const Tile& tile, int64_t index) const {
    if (index * panel_ >= tile.rows) return;
    const Panel whole = panel_of(tile, index);
    for (int64_t split = 1; split < splits_; ++split) {
      if (keys_of(tile, split).empty()) continue;
      const Panel part = panel_of(tile, index, split);
      functions_.merge_panels({whole.output, whole.max, whole.sum},
                              {part.output, part.max, part.sum}, channels_, whole.vectors,
                              base2_scale(p_));
    }
    finish(tile, whole);
  }

  void attend(const Tile& tile) const {
    // Blocks count from the sequence's first key, so that the tiling does not change the result.
    const KeyRange all = keys_of(tile);
    if (all.empty() && tile.task % splits_ > 0) return;
    const int64_t skipped = (all.begin - tile.group.first_key()) % block_;
    NextBlock next;
    const int64_t panels = ceil_div(tile.rows, panel_);
    auto first = block_lookaheads(tile, all, next, panels, panels);
    tile.group.lookahead(p_.q, tile.first_row, std::min(panel_, tile.rows), 1).step();
    for_each_panel(tile, [&](const Panel& panel) { start(tile, panel, first); });
    for (int64_t begin = all.begin - skipped; !all.empty() && begin < all.end; begin += block_) {
      const KeyRange block = {begin, std::min(begin + block_, all.end)};
      const bool in_place = is_read_in_place(block, all.begin);
      pack(tile, block, all.begin, in_place);
      auto ahead = lookaheads(tile, all.within({begin + block_, begin + 2 * block_}), next);
      for_each_panel(tile,
                     [&](const Panel& panel) { accumulate(tile, panel, block, in_place, ahead); });
    }

    if (splits_ == 1) for_each_panel(tile, [&](const Panel& panel) { finish(tile, panel); });
  }

  // Meanwhile the next panel's queries and the first block arrive.
  void start(const Tile& tile, const Panel& panel, std::span<Lookahead> first_block) const {
    const int64_t next = panel.first_row + panel.rows;
    if (const int64_t left = tile.first_row + tile.rows - next; left > 0)
      tile.group.lookahead(p_.q, next, std::min(panel_, left), 1).step();
    for (Lookahead& ahead : first_block) ahead.step();
    const std::byte* rows[kMaxPanelRows];
    for (int64_t i = 0; i < panel.rows; ++i) rows[i] = tile.group.query(panel.first_row + i);
    cells_.pack_panel(rows, panel.rows, dim_, panel.queries);
    std::fill_n(panel.output, channels_ * panel_, 0.0F);
    std::fill_n(panel.max, panel_, kNoMaximum);
    std::fill_n(panel.sum, panel_, 0.0F);
  }

  bool values_lie_in_keys() const {
    return p_.v.data == p_.k.data && p_.v.strides == p_.k.strides && value_dim_ <= dim_ &&
           !p_.k_scales;
  }

  // Whether the block lies in the cache as floats, in runs that end where steps of keys do.
  bool lies_in_whole_steps(KeyRange block, int64_t first_visible) const {
    const int64_t step = cells_.key_step;
    return is_plain_cache(p_) || (!p_.k_scales && block.begin >= first_visible &&
                                  p_.k.shape[1] % step == 0 && block.begin % step == 0);
  }

  // A decode step has too few queries to repay a copy of the keys, where they are cells already.
  bool is_read_in_place(KeyRange block, int64_t first_visible) const {
    return splits_ > 1 && per_cell_ == 2 && dim_ % (2 * kMaxLanes) == 0 &&
           p_.k.strides[1] % 2 == 0 && block.begin >= first_visible &&
           block.size() % cells_.key_step == 0 && lies_in_whole_steps(block, first_visible);
  }

  float* strips_from(const Tile& tile, int64_t key) const {
    return values_.in(tile.workspace, tile.thread) + key / per_cell_ * kStripCells;
  }

  // Slots past the block's end are never read: they may hold NaN, which a zero weight would spread.
  void pack(const Tile& tile, KeyRange block, int64_t first_visible, bool in_place) const {
    const bool direct = lies_in_whole_steps(block, first_visible);
    for (KeyRange left = block; !left.empty();) {
      const auto rows = [&](const TensorView& cache, const TensorView& scales) {
        return direct ? tile.group.first_run(cache, left)
                      : stage_.copy(tile.group, cache, scales, block, first_visible, tile.workspace,
                                    tile.thread);
      };
      const Rows run = rows(p_.k, p_.k_scales);
      const int64_t done = left.begin - block.begin, padded = round_up(run.count, cells_.key_step);
      if (!in_place) {
        float* keys = keys_.in(tile.workspace, tile.thread) + done * key_stride_;
        staged_cells_.pack_rows(run, dim_, keys, key_stride_);
        std::fill(keys + run.count * key_stride_, keys + padded * key_stride_, 0.0F);
      }
      staged_cells_.pack_strips(values_lie_in_keys() ? run : rows(p_.v, p_.v_scales), padded,
                                value_dim_, strips_from(tile, done), strip_stride_);
      left.begin += run.count;
    }
  }

  void accumulate(const Tile& tile, const Panel& panel, KeyRange block, bool in_place,
                  std::span<Lookahead> ahead) const {
    const int64_t last_row = panel.first_row + panel.rows - 1;
    const KeyRange seen = tile.group.visible(panel.first_row, last_row).within(block);
    if (seen.empty()) return;
    // In whole tiles of the micro-kernel, from the block's start.
    const int64_t skipped = (seen.begin - block.begin) / cells_.key_step * cells_.key_step;
    const int64_t count = round_up(seen.end - block.begin, cells_.key_step) - skipped;
    const KeyRange computed = {block.begin + skipped, block.begin + skipped + count};

    float* scores = scores_.in(tile.workspace, tile.thread);
    const Rows packed = {
        reinterpret_cast<std::byte*>(keys_.in(tile.workspace, tile.thread) + skipped * key_stride_),
        key_stride_ * int64_t{sizeof(float)}, count};
    for (KeyRange left = computed; !left.empty();) {
      const Rows run = in_place ? tile.group.first_run(p_.k, left) : packed;
      cells_.multiply_rows(
          {.left = reinterpret_cast<const float*>(run.data),
           .left_stride = run.stride / int64_t{sizeof(float)},
           .rows = run.count,
           .depth = depth_,
           .panel = panel.queries,
           .vectors = panel.vectors,
           .out = scores + (left.begin - computed.begin) * panel.vectors * target_.lanes,
           .ahead = ahead.first(1)});
      left.begin += run.count;
    }
    if (adjusts_scores(p_)) adjust(tile, panel, {computed.begin, seen.end}, scores);
    const KeyRange seen_by_all = tile.group.visible(last_row, panel.first_row);
    if (computed.begin < seen_by_all.begin || computed.end > seen_by_all.end) {
      for (int64_t i = 0, row = panel.first_row; i < panel.rows; ++i, ++row) {
        for_each_hidden(tile.group.visible(row, row), computed, [&](int64_t key) {
          scores[key * panel.vectors * target_.lanes + i] = kHidden;
        });
      }
    }

    float keep[kMaxPanelRows];
    cells_.softmax({scores, count, panel.vectors, base2_scale(p_), panel.max, panel.sum, keep});
    cells_.multiply_strips({.left = strips_from(tile, skipped),
                            .left_stride = strip_stride_,
                            .rows = channels_,
                            .depth = count / per_cell_,
                            .panel = scores,
                            .vectors = panel.vectors,
                            .out = panel.output,
                            .keep = keep,
                            .ahead = ahead.last(1)});
  }

  void adjust(const Tile& tile, const Panel& panel, KeyRange keys, float* scores) const {
    const int64_t lanes = panel.vectors * target_.lanes;
    float* mask = adds_to_scores(p_) ? mask_.in(tile.workspace, tile.thread) : nullptr;
    if (p_.mask) {
      const std::byte* rows[kMaxPanelRows];
      for (int64_t i = 0; i < panel.rows; ++i) {
        rows[i] = tile.group.mask(panel.first_row + i, keys.begin);
      }
      target_.widening(p_.mask.dtype).pack_panel(rows, panel.rows, keys.size(), mask);
    } else if (p_.alibi_slopes) {
      std::fill_n(mask, keys.size() * lanes, 0.0F);
    }
    for (int64_t i = 0; i < panel.rows; ++i)
      tile.group.add_alibi(panel.first_row + i, keys, mask,
                           [=](int64_t key) { return key * lanes + i; });
    functions_.adjust_scores(scores, keys.size() * lanes, p_.scale, p_.softcap, mask);
  }

  void finish(const Tile& tile, const Panel& panel) const {
    std::byte* rows[kMaxPanelRows];
    float factors[kMaxPanelRows] = {};
    for (int64_t i = 0; i < panel.rows; ++i) {
      rows[i] = tile.group.output(panel.first_row + i);
      factors[i] = tile.group.finish(panel.first_row + i, panel.max[i], panel.sum[i]);
    }
    target_.functions(p_.q.dtype).unpack_panel(panel.output, factors, value_dim_, rows, panel.rows);
  }

  AttentionParams p_;
  const AttentionFunctions& functions_;
  const CellFunctions& cells_;
  int64_t per_cell_;
  int64_t groups_;
  int64_t rows_;
  int64_t panel_;  // rows of a full one
  int64_t dim_, value_dim_;
  int64_t depth_;       // the head size in cells
  int64_t key_stride_;  // padded, as is strip_stride_, so that rows fall in different cache sets
  int64_t channels_;    // V's head size in whole tiles
  int64_t block_;       // keys
  int64_t strip_stride_;
  int64_t splits_;
  int64_t tile_panels_;
  int64_t tiles_;  // per KV head
  WorkspaceLayout::Array queries_, outputs_, softmaxes_, keys_, values_, scores_, mask_;
  BlockStage stage_;
  const CellFunctions& staged_cells_;
};

}  // namespace

void run_flash(const Machine& machine, const AttentionParams& params, void* workspace) {
  const Flash flash(machine, params);
  flash(workspace);
}

Plan plan_flash(const Machine& machine, const AttentionParams& params) {
  const Flash flash(machine, params);
  const Rounding pairs =
      Rounding::probabilities | (params.k_scales ? Rounding::dequantised : Rounding::none);
  return {.name = machine.kernel_name(attention_name(params.vanilla ? "vanilla" : "flash", params),
                                      params.q.dtype),
          .rounding = machine.uses_pairs(params.q.dtype) ? pairs : Rounding::none,
          .workspace_bytes = flash.workspace_bytes(),
          .batch_invariant = true,
          .run = flash};
}

}  // namespace plumbline::cpu
