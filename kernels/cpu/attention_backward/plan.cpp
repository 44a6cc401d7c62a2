// Attention's backward pass, in five products and with a key to a lane:
//
//   scores[query][key]    = Q[query][channel] * K[channel][key]       becomes p
//   products[query][key]  = dO[query][channel] * V[channel][key]      becomes ds
//   dV[channel][key]     += dO[query][channel] * p[query][key]
//   dK[channel][key]     += Q[query][channel] * ds[query][key]
//   dQ[channel][query]   += K[key][channel] * ds[key][query]          ds transposed
//
// A few KV heads at a time are packed once, beside fp32 sums for their dK and dV. A task then takes
// a tile of queries through its head's blocks of keys. The tiles add to each block in a fixed
// order, each following the one before, so any number of threads can share a head and the bits
// stay the same.

#include <numeric>
#include <thread>

#include "kernels/cpu/attention/rows.h"
#include "kernels/cpu/attention_backward/functions.h"

namespace plumbline::cpu {
namespace {

class FlashBackward : public TiledKernel {
 public:
  FlashBackward(const Machine& machine, const AttentionBackwardParams& params)
      : TiledKernel(machine),
        p_(params),
        forward_(params.forward()),
        functions_(target_.find<BackwardFunctions>()),
        per_cell_(machine.uses_vector_pairs(params.q.dtype) ? 2 : 1),
        input_(per_cell_ == 2 ? target_.pair_cells : target_.widening(params.q.dtype)),
        cells_(per_cell_ == 2 ? target_.pair_cells : target_.widening(DType::f32)),
        heads_(params.k.shape[0] * params.k.shape[2]),
        wave_(std::min<int64_t>(heads_, threads_)),
        group_(params.q.shape[2] / params.k.shape[2]),
        rows_(query_rows(forward_)),
        tiles_(ceil_div(rows_, kTileRows)),
        blocks_(ceil_div(params.k.shape[1], kBlockKeys)),
        panel_(target_.panel_rows()),
        dim_(params.q.width()),
        channels_(round_up(dim_, cells_.tile_rows)),
        padded_dim_(round_up(dim_, kStripCells)),
        row_stride_(padded_dim_ + kMaxLanes),
        strip_floats_(padded_dim_ / kStripCells * kStripStride),
        packed_(layout_.add(4 * kBlockKeys * padded_dim_ + strip_floats_, wave_ * blocks_)),
        last_tile_(layout_.add(1, wave_ * blocks_)),
        rows_of_(layout_.add((kTileRows + 1) * row_stride_, 2 * threads_)),
        strips_of_(layout_.add(strip_floats_, 2 * threads_)),
        dq_(layout_.add(kTileRows * padded_dim_, threads_)),
        pairs_(layout_.add(kTileRows * panel_, 2 * threads_)),
        transposed_(layout_.add(kTileRows * kBlockKeys, threads_)),
        rounded_(layout_.add(per_cell_ == 2 ? kTileRows * kRoundedStride : 0, threads_)) {
    scales_.fill(params.scale);
  }

  void operator()(void* workspace) const {
    require_lengths_fit(forward_);
    for (int64_t first = 0; first < heads_; first += wave_) {
      const int64_t heads = std::min(wave_, heads_ - first);
      const auto each = [&](int64_t count, const auto& body) {
        for_each_task(threads_, heads * count, [&](int64_t task, int thread) {
          body(head_of(first + task % heads, workspace), task / heads, thread);
        });
      };
      each(blocks_, [&](const Head& head, int64_t block, int) { pack_keys(head, block); });
      // Late queries see the most keys, so they go first and the last tasks are short.
      each(tiles_, [&](const Head& head, int64_t turn, int thread) {
        run_tile(head, tiles_ - 1 - turn, thread);
      });
      each(blocks_, [&](const Head& head, int64_t block, int) { store_keys(head, block); });
    }
  }

 private:
  // Multiples of every target's panel. A tile's five copies of its rows stay in L2.
  static constexpr int64_t kTileRows = 96;
  static constexpr int64_t kBlockKeys = 96;
  static constexpr int64_t kStripStride = (std::max(kTileRows, kBlockKeys) + 1) * kStripCells;
  static constexpr int64_t kRoundedStride = kBlockKeys / 2 + 2 * kMaxLanes;

  struct Head {
    HeadGroup group;
    int64_t sequence, kv_head;
    KeyRange seen;  // by any query; blocks count from its first key
    int64_t first_block;
    void* workspace;
  };

  // The first four are panels of keys, one after the other.
  struct Block {
    KeyRange keys;
    float *k, *v, *dk, *dv, *k_strips;
    std::atomic_ref<int32_t> last_tile;  // that has added to dk and dv
  };

  struct Tile {
    int64_t first, rows, padded_rows;
    float *q, *dout, *q_strips, *dout_strips, *dq, *p, *ds, *transposed, *rounded;
    std::array<float, kTileRows> lse{}, delta{};
  };

  Head head_of(int64_t index, void* workspace) const {
    const HeadGroup group(forward_, index);
    const KeyRange seen = group.visible(0, rows_ - 1);
    return {group,
            index / p_.k.shape[2],
            index % p_.k.shape[2],
            seen.empty() ? KeyRange{} : seen,
            index % wave_ * blocks_,
            workspace};
  }

  Block block_of(const Head& head, int64_t index) const {
    const int64_t begin = head.seen.begin + index * kBlockKeys;
    const int64_t part = kBlockKeys * padded_dim_;
    float* k = packed_.in(head.workspace, head.first_block + index);
    auto* last_tile =
        reinterpret_cast<int32_t*>(last_tile_.in(head.workspace, head.first_block + index));
    return {head.seen.within({begin, begin + kBlockKeys}),
            k,
            k + part,
            k + 2 * part,
            k + 3 * part,
            k + 4 * part,
            std::atomic_ref(*last_tile)};
  }

  std::byte* query_row(const TensorView& t, const Head& head, int64_t row) const {
    return address(t, head.sequence, row / group_, head.kv_head * group_ + row % group_);
  }

  // Calls body(the panel's offset in its block, its rows in `t`, their count).
  void for_key_panels(const TensorView& t, const Head& head, KeyRange keys,
                      const auto& body) const {
    for (int64_t first = 0; first < keys.size(); first += panel_) {
      std::byte* rows[kMaxPanelRows];
      const int64_t count = std::min(panel_, keys.size() - first);
      for (int64_t i = 0; i < count; ++i)
        rows[i] = address(t, head.sequence, keys.begin + first + i, head.kv_head);
      body(first * padded_dim_, rows, count);
    }
  }

  // Slots that no query sees are never read: they may hold NaN.
  void pack_keys(const Head& head, int64_t index) const {
    const Block block = block_of(head, index);
    if (block.keys.empty()) return;
    for (const auto& [tensor, panels] : {std::pair(&p_.k, block.k), std::pair(&p_.v, block.v)}) {
      for_key_panels(*tensor, head, block.keys,
                     [&, to = panels](int64_t offset, std::byte* const* rows, int64_t count) {
                       input_.pack_panel(rows, count, dim_, to + offset);
                     });
    }
    input_.pack_strips(
        rows_along(p_.k, 1, address(p_.k, head.sequence, block.keys.begin, head.kv_head),
                   block.keys.size()),
        block.keys.size(), dim_, block.k_strips, kStripStride);
    std::fill(block.dk, block.k_strips, 0.0F);
    block.last_tile.store(-1, std::memory_order_relaxed);
  }

  void store_keys(const Head& head, int64_t index) const {
    const Block block = block_of(head, index);
    const auto store = [&](const TensorView& t, const float* sums, const float* factors) {
      for_key_panels(
          t, head, block.keys, [&](int64_t offset, std::byte* const* rows, int64_t count) {
            target_.functions(t.dtype).unpack_panel(sums + offset, factors, dim_, rows, count);
          });
      const int64_t end = std::min((index + 1) * kBlockKeys, t.shape[1]);
      for (int64_t slot = index * kBlockKeys; slot < end; ++slot) {
        if (slot < head.seen.begin || slot >= head.seen.end)
          std::memset(address(t, head.sequence, slot, head.kv_head), 0, row_bytes(t));
      }
    };
    store(p_.dk, block.dk, scales_.data());
    store(p_.dv, block.dv, kOnes.data());
  }

  KeyRange keys_of_tile(const Head& head, int64_t index) const {
    if (index == tiles_) return {};
    return head.group.visible(index * kTileRows, std::min((index + 1) * kTileRows, rows_) - 1);
  }

  void run_tile(const Head& head, int64_t index, int thread) const {
    const Tile tile = pack_tile(head, index, thread);
    const KeyRange seen = keys_of_tile(head, index);
    const KeyRange seen_before = keys_of_tile(head, index + 1);
    const int64_t blocks = seen.empty() ? 0 : ceil_div(seen.end - head.seen.begin, kBlockKeys);
    for (int64_t b = (seen.begin - head.seen.begin) / kBlockKeys; b < blocks; ++b) {
      const Block block = block_of(head, b);
      // Tasks are handed out in order, so the tile before is running or done.
      while (!seen_before.within(block.keys).empty() &&
             block.last_tile.load(std::memory_order_acquire) != index + 1) {
        std::this_thread::yield();
      }
      accumulate(head, tile, block, seen.within(block.keys));
      block.last_tile.store(static_cast<int32_t>(index), std::memory_order_release);
    }
    for (int64_t first = 0; first < tile.rows; first += panel_) {
      std::byte* rows[kMaxPanelRows];
      const int64_t count = std::min(panel_, tile.rows - first);
      for (int64_t i = 0; i < count; ++i) rows[i] = query_row(p_.dq, head, tile.first + first + i);
      target_.functions(p_.dq.dtype)
          .unpack_panel(tile.dq + first * padded_dim_, scales_.data(), dim_, rows, count);
    }
  }

  Tile pack_tile(const Head& head, int64_t index, int thread) const {
    void* space = head.workspace;
    const int64_t rows = std::min(kTileRows, rows_ - index * kTileRows);
    Tile tile = {index * kTileRows,
                 rows,
                 round_up(rows, cells_.tile_rows),
                 rows_of_.in(space, 2 * thread),
                 rows_of_.in(space, 2 * thread + 1),
                 strips_of_.in(space, 2 * thread),
                 strips_of_.in(space, 2 * thread + 1),
                 dq_.in(space, thread),
                 pairs_.in(space, 2 * thread),
                 pairs_.in(space, 2 * thread + 1),
                 transposed_.in(space, thread),
                 rounded_.in(space, thread)};
    float* out = tile.q + kTileRows * row_stride_;
    float* dout = tile.dout + kTileRows * row_stride_;
    for (int64_t i = 0, row = tile.first; i < rows; ++i, ++row) {
      input_.pack_rows({query_row(p_.q, head, row), 0, 1}, dim_, tile.q + i * row_stride_, 0);
      input_.pack_rows({query_row(p_.dout, head, row), 0, 1}, dim_, tile.dout + i * row_stride_, 0);
      target_.widen(p_.q.dtype, query_row(p_.dout, head, row), dim_, dout);
      target_.widen(p_.q.dtype, query_row(p_.out, head, row), dim_, out);
      tile.lse[i] = read_as<float>(query_row(p_.lse, head, row));
      tile.delta[i] = std::transform_reduce(dout, dout + dim_, out, 0.0F);
    }
    for (const auto& [from, strips] :
         {std::pair(tile.q, tile.q_strips), std::pair(tile.dout, tile.dout_strips)}) {
      std::fill(from + rows * row_stride_, from + tile.padded_rows * row_stride_, 0.0F);
      cells_.pack_strips(float_rows(from, row_stride_, rows), rows, dim_, strips, kStripStride);
    }
    std::fill_n(tile.dq, round_up(rows, panel_) * padded_dim_, 0.0F);
    return tile;
  }

  static Rows float_rows(float* first, int64_t stride, int64_t count) {
    return {reinterpret_cast<std::byte*>(first), stride * int64_t{sizeof(float)}, count};
  }

  // With pairs: ds as bf16, from this key of the block on.
  static Rows rounded_rows(const Tile& tile, int64_t key) {
    return float_rows(tile.rounded + key / 2, kRoundedStride, tile.rows);
  }

  void accumulate(const Head& head, const Tile& tile, const Block& block, KeyRange seen) const {
    const int64_t begin = (seen.begin - block.keys.begin) / panel_ * panel_;
    const int64_t end = seen.end - block.keys.begin;
    for (int64_t first = begin; first < end; first += panel_)
      accumulate_panel(head, tile, block, first, first + panel_ >= end);
    for (int64_t row = 0; row < tile.rows; row += panel_) {
      const int64_t count = std::min(panel_, tile.rows - row);
      const int64_t vectors = ceil_div(count, target_.lanes);
      if (per_cell_ == 2) {
        const std::byte* rows[kMaxPanelRows];
        for (int64_t i = 0; i < count; ++i) rows[i] = rounded_rows(tile, begin)[row + i];
        cells_.pack_panel(rows, count, round_up(end - begin, target_.chunk()),
                          tile.transposed + row * kBlockKeys + begin / 2 * vectors * target_.lanes);
      }
      cells_.multiply_strips({.left = block.k_strips + begin / per_cell_ * kStripCells,
                              .left_stride = kStripStride,
                              .rows = channels_,
                              .depth = ceil_div(end - begin, per_cell_),
                              .panel = tile.transposed + row * kBlockKeys +
                                       begin / per_cell_ * vectors * target_.lanes,
                              .vectors = vectors,
                              .out = tile.dq + row * padded_dim_,
                              .keep = kOnes.data()});
    }
  }

  // `first` counts from the block's first key.
  void accumulate_panel(const Head& head, const Tile& tile, const Block& block, int64_t first,
                        bool last) const {
    const int64_t keys = std::min(panel_, block.keys.size() - first);
    const int64_t vectors = ceil_div(keys, target_.lanes);
    const int64_t width = vectors * target_.lanes;
    const int64_t offset = first * padded_dim_;
    // Each product prefetches what the next one takes from the packed head.
    const auto ahead_of = [&](float* next, int64_t floats, int64_t rows) {
      return Lookahead(float_rows(next, 0, 1), floats * int64_t{sizeof(float)},
                       rows / cells_.tile_rows);
    };
    const auto against = [&](const float* rows, const float* panel, float* out, float* next) {
      Lookahead ahead = ahead_of(next, panel_ * padded_dim_, tile.padded_rows);
      cells_.multiply_rows({rows,
                            row_stride_,
                            tile.padded_rows,
                            ceil_div(dim_, per_cell_),
                            panel,
                            vectors,
                            out,
                            nullptr,
                            {&ahead, 1}});
    };
    const auto add_to = [&](float* sums, const float* strips, const float* panel, float* next,
                            int64_t floats) {
      Lookahead ahead = ahead_of(next, floats, channels_);
      cells_.multiply_strips({strips,
                              kStripStride,
                              channels_,
                              ceil_div(tile.rows, per_cell_),
                              panel,
                              vectors,
                              sums,
                              kOnes.data(),
                              {&ahead, 1}});
    };

    against(tile.q, block.k + offset, tile.p, block.v + offset);
    against(tile.dout, block.v + offset, tile.ds, block.dv + offset);
    // The row that completes a pair has zeros for its products, which stay so.
    ScoreGradients gradients = {tile.p,          tile.ds,           tile.rows, vectors,
                                tile.lse.data(), tile.delta.data(), p_.scale,  p_.softcap};
    functions_.score_gradients(gradients);
    hide(head, tile, {block.keys.begin + first, block.keys.begin + first + width});
    gradients.queries = round_up(tile.rows, per_cell_);
    if (per_cell_ == 2) functions_.pair_gradients(gradients, rounded_rows(tile, first));
    add_to(block.dv + offset, tile.dout_strips, tile.p, block.dk + offset, panel_ * padded_dim_);
    add_to(block.dk + offset, tile.q_strips, tile.ds,
           last ? block.k_strips : block.k + offset + panel_ * padded_dim_,
           last ? strip_floats_ : panel_ * padded_dim_);

    for (int64_t row = 0; per_cell_ == 1 && row < tile.rows; row += panel_) {
      const std::byte* rows[kMaxPanelRows];
      const int64_t count = std::min(panel_, tile.rows - row);
      for (int64_t i = 0; i < count; ++i) rows[i] = float_rows(tile.ds, width, 0)[row + i];
      cells_.pack_panel(
          rows, count, width,
          tile.transposed + row * kBlockKeys + first * round_up(count, target_.lanes));
    }
  }

  // Overwrites, so whatever exp made of a hidden score does not matter.
  void hide(const Head& head, const Tile& tile, KeyRange computed) const {
    const KeyRange seen_by_all = head.group.visible(tile.first + tile.rows - 1, tile.first);
    if (computed.begin >= seen_by_all.begin && computed.end <= seen_by_all.end) return;
    for (int64_t i = 0, row = tile.first; i < tile.rows; ++i, ++row) {
      for_each_hidden(head.group.visible(row, row), computed, [&](int64_t key) {
        tile.p[i * computed.size() + key] = tile.ds[i * computed.size() + key] = 0;
      });
    }
  }

  AttentionBackwardParams p_;
  AttentionParams forward_;
  const BackwardFunctions& functions_;
  int64_t per_cell_;
  const CellFunctions& input_;
  const CellFunctions& cells_;  // for rows that `input_` has packed
  int64_t heads_;               // KV heads of all sequences
  int64_t wave_;                // how many are packed at once
  int64_t group_;
  int64_t rows_;   // queries of a KV head
  int64_t tiles_;  // this and the next are per KV head too
  int64_t blocks_;
  int64_t panel_;
  int64_t dim_;
  int64_t channels_;  // the head size in whole tiles of the micro-kernel
  int64_t padded_dim_;
  int64_t row_stride_;
  int64_t strip_floats_;
  WorkspaceLayout::Array packed_, last_tile_, rows_of_, strips_of_, dq_, pairs_, transposed_,
      rounded_;
  std::array<float, kMaxPanelRows> scales_{};
};

}  // namespace

template <>
Plan plan_kernel(const Machine& machine, const AttentionBackwardParams& params) {
  const FlashBackward flash(machine, params);
  return {.name = machine.kernel_name("flash_backward", params.q.dtype),
          .rounding =
              machine.uses_vector_pairs(params.q.dtype) ? Rounding::probabilities : Rounding::none,
          .workspace_bytes = flash.workspace_bytes(),
          .batch_invariant = true,
          .run = flash};
}

}  // namespace plumbline::cpu
