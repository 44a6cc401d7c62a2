// The expanded form. A task expands one head's keys and values into scratch that stays in the
// cache, and attends to them there.

#include "kernels/cpu/latent_attention/forms.h"

namespace plumbline::cpu {
namespace {

class Expanded : public TiledKernel {
 public:
  Expanded(const Machine& machine, const LatentAttentionParams& p)
      : TiledKernel(machine),
        alone_{machine.target, 1},
        p_(p),
        cells_(machine.cells(p.q.dtype)),
        depth_(ceil_div(p.latent_dim(), machine.uses_pairs(p.q.dtype) ? 2 : 1)),
        stride_(round_up(depth_, kMaxLanes) + kMaxLanes),
        inner_(plan_flash(alone_, of_head(0, 0, nullptr))),
        latents_(layout_.add((p.slots() + kMaxKeyStep) * stride_, p.q.shape[0])),
        panels_(layout_.add(round_up(depth_, kMaxLanes) * kMaxPanelRows, threads_)),
        products_(layout_.add(kBlockKeys * kMaxPanelRows, threads_)),
        expanded_(
            layout_.add(floats_for(p.slots() * (row_bytes(p.q) + row_bytes(p.out))), threads_)),
        inner_workspace_(layout_.add(floats_for(inner_.workspace_bytes), threads_)) {}

  Plan plan() const { return around(inner_, "expanded_", Rounding::expanded_cache, *this); }

  void operator()(void* workspace) const {
    require_lengths_fit(cached());
    const int64_t blocks = ceil_div(p_.slots(), kBlockKeys);
    for_each_task(threads_, p_.q.shape[0] * blocks, [&](int64_t task, int) {
      pack_latents(task / blocks, task % blocks * kBlockKeys, workspace);
    });
    const int64_t heads = p_.q.shape[2];
    for_each_task(threads_, p_.q.shape[0] * heads, [&](int64_t task, int thread) {
      const int64_t sequence = task / heads, head = task % heads;
      const AttentionParams one =
          of_head(sequence, head, reinterpret_cast<std::byte*>(expanded_.in(workspace, thread)));
      expand(sequence, p_.key_expansion().slice(0, head, 1), one.k, workspace, thread);
      expand(sequence, p_.value_expansion().slice(0, head, 1), one.v, workspace, thread);
      const int64_t size = size_of(p_.q.dtype);
      for (int64_t slot = owned(sequence).begin; slot < owned(sequence).end; ++slot) {
        std::memcpy(address(one.k, 0, slot, 0, p_.plain_dim()),
                    cache_row(sequence, slot) + p_.latent_dim() * size, p_.rope_dim() * size);
      }
      run_flash(alone_, one, inner_workspace_.in(workspace, thread));
    });
  }

 private:
  static constexpr int64_t kBlockKeys = 64;

  AttentionParams cached() const { return p_.on_latents(p_.q, p_.out); }

  KeyRange owned(int64_t sequence) const {
    return {length_of(p_.kv_starts, sequence, 0), length_of(p_.kv_lens, sequence, p_.slots())};
  }

  std::byte* cache_row(int64_t sequence, int64_t slot) const {
    const CachePlace place = place_of(p_.page_table, p_.k, sequence, slot);
    return address(p_.k, place.page, place.row);
  }

  AttentionParams of_head(int64_t sequence, int64_t head, std::byte* scratch) const {
    const auto own = [&](const TensorView& t, int head_axis) {
      if (!t) return t;
      return head_axis > 0 ? t.slice(0, sequence, 1).slice(head_axis, head, 1)
                           : t.slice(0, sequence, 1);
    };
    const auto rows = [&](std::byte* data, int64_t width) {
      return TensorView{data, p_.q.dtype, 4, {1, p_.slots(), 1, width}, {0, width, 0, 1}};
    };
    return {.q = own(p_.q, 2),
            .k = rows(scratch, p_.q.width()),
            .v = rows(scratch != nullptr ? scratch + p_.slots() * row_bytes(p_.q) : nullptr,
                      p_.out.width()),
            .out = own(p_.out, 2),
            .lse = own(p_.lse, 2),
            .mask = own(p_.mask, 1),
            .kv_lens = own(p_.kv_lens, 0),
            .kv_starts = own(p_.kv_starts, 0),
            .scale = p_.scale,
            .causal = true};
  }

  // `first` counts from the sequence's first key. Zeros complete the last tile.
  void pack_latents(int64_t sequence, int64_t first, void* workspace) const {
    const KeyRange keys = owned(sequence);
    const int64_t end =
        std::min(first + kBlockKeys, round_up(std::max<int64_t>(keys.size(), 0), cells_.key_step));
    for (int64_t i = first; i < end; ++i) {
      float* cells = latents_.in(workspace, sequence) + i * stride_;
      if (i < keys.size()) {
        cells_.pack_rows({cache_row(sequence, keys.begin + i), 0, 1}, p_.latent_dim(), cells, 0);
      } else {
        std::fill_n(cells, stride_, 0.0F);
      }
    }
  }

  // `weights` is [1, channels, L].
  void expand(int64_t sequence, const TensorView& weights, const TensorView& to, void* workspace,
              int thread) const {
    const KeyRange keys = owned(sequence);
    float* panel = panels_.in(workspace, thread);
    float* products = products_.in(workspace, thread);
    const auto narrow = target_.functions(to.dtype).narrow;
    for (int64_t channel = 0; channel < weights.shape[1]; channel += target_.panel_rows()) {
      const int64_t count = std::min(target_.panel_rows(), weights.shape[1] - channel);
      const int64_t vectors = ceil_div(count, target_.lanes);
      const std::byte* rows[kMaxPanelRows];
      for (int64_t i = 0; i < count; ++i) rows[i] = address(weights, 0, channel + i);
      cells_.pack_panel(rows, count, p_.latent_dim(), panel);
      for (int64_t first = 0; first < keys.size(); first += kBlockKeys) {
        const int64_t block = std::min(kBlockKeys, keys.size() - first);
        cells_.multiply_rows({.left = latents_.in(workspace, sequence) + first * stride_,
                              .left_stride = stride_,
                              .rows = round_up(block, cells_.key_step),
                              .depth = depth_,
                              .panel = panel,
                              .vectors = vectors,
                              .out = products});
        for (int64_t i = 0; i < block; ++i)
          narrow(products + i * vectors * target_.lanes, count,
                 address(to, 0, keys.begin + first + i, 0, channel));
      }
    }
  }

  Machine alone_;
  LatentAttentionParams p_;
  const CellFunctions& cells_;
  int64_t depth_, stride_;  // of a latent, in cells
  Plan inner_;
  WorkspaceLayout::Array latents_, panels_, products_, expanded_, inner_workspace_;
};

}  // namespace

Plan plan_expanded(const Machine& machine, const LatentAttentionParams& params) {
  return Expanded(machine, params).plan();
}

}  // namespace plumbline::cpu
