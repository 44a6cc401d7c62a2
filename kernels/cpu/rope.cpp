// RoPE. Each token's cosines and sines are computed once for all of its heads, straight into the
// order in which chunks hold the channels.

#include <numbers>
#include <vector>

#include "kernels/cpu/cache_slots.h"
#include "kernels/cpu/planners.h"
#include "kernels/cpu/tasks.h"
#include "kernels/cpu/workspace.h"

namespace plumbline::cpu {
namespace {

// Revolutions per position, slot by slot. An interleaved pair has two slots, the first negative:
// then every channel is x * cos + partner * sin.
std::vector<double> turns_by_slot(const Target& target, const RopeParams& p, double direction) {
  const int64_t span = p.interleaved ? p.q.width() : p.q.width() / 2;
  const int64_t chunk = target.chunk();
  std::vector<double> turns(round_up(span, chunk));
  for (int64_t slot = 0; slot < std::ssize(turns); ++slot) {
    const int64_t channel = chunk_start(slot - slot % chunk, span, chunk) +
                            channel_in_chunk(p.q.dtype, target.lanes, slot % chunk);
    if (channel >= span) continue;
    const double frequency =
        direction * read_as<float>(address(p.inv_freq, p.interleaved ? channel / 2 : channel));
    turns[slot] =
        (p.interleaved && channel % 2 == 0 ? -frequency : frequency) / (2 * std::numbers::pi);
  }
  return turns;
}

class Rope {
 public:
  // `direction` is -1 for the backward pass.
  Rope(const Machine& machine, const RopeParams& params, double direction = 1)
      : p_(params),
        target_(*machine.target),
        threads_(machine.threads),
        turns_(turns_by_slot(target_, params, direction)),
        stream_(should_stream(target_, {params.q_out, params.k_out},
                              params.interleaved ? params.q.width() : params.q.width() / 2)),
        tables_(layout_.add(2 * std::ssize(turns_), threads_)) {}

  int64_t workspace_bytes() const { return layout_.bytes(); }

  void operator()(void* workspace) const {
    require_room_in_cache(p_);
    const int64_t tokens = p_.q.shape[1];
    for_each_run(threads_, p_.q.shape[0] * tokens,
                 (p_.q.shape[2] + p_.k.shape[2]) * row_bytes(p_.q),
                 [&](int64_t begin, int64_t end, int thread) {
                   for (int64_t row = begin; row < end; ++row) {
                     rotate(row / tokens, row % tokens, tables_.in(workspace, thread));
                   }
                   if (stream_) target_.finish_streaming();
                 });
  }

 private:
  void rotate(int64_t sequence, int64_t token, float* cos) const {
    float* sin = cos + turns_.size();
    target_.cos_sin(turns_.data(), std::ssize(turns_),
                    read_as<int32_t>(address(p_.positions, sequence, token)), p_.amplitude, cos,
                    sin);
    const auto rotate_heads = [&](const TensorView& in, const TensorView& out, int64_t slot) {
      target_.functions(in.dtype).rotate({heads_of(in, sequence, token),
                                          heads_of(out, sequence, slot), in.width(), cos, sin,
                                          p_.interleaved, stream_});
    };
    const int64_t slot = cache_slot(p_, sequence, token);
    rotate_heads(p_.q, p_.q_out, token);
    if (p_.k) rotate_heads(p_.k, p_.k_out, slot);
    if (p_.v) {
      copy_rows(heads_of(p_.v, sequence, token), heads_of(p_.v_out, sequence, slot),
                row_bytes(p_.v));
    }
  }

  RopeParams p_;
  const Target& target_;
  int threads_;
  std::vector<double> turns_;
  bool stream_;
  WorkspaceLayout layout_;
  WorkspaceLayout::Array tables_;
};

}  // namespace

Plan plan_kernel(const Machine& machine, const RopeParams& params) {
  const Rope rope(machine, params);
  return {
      .name = machine.kernel_name(params.cache_offsets ? "rope_append" : "rope", params.q.dtype),
      .workspace_bytes = rope.workspace_bytes(),
      .batch_invariant = true,
      .run = rope};
}

Plan plan_kernel(const Machine& machine, const RopeBackwardParams& params) {
  const Rope rope(machine, params.mirrored(), -1);
  return {.name = machine.kernel_name("rope_backward", params.dq.dtype),
          .workspace_bytes = rope.workspace_bytes(),
          .batch_invariant = true,
          .run = rope};
}

}  // namespace plumbline::cpu
