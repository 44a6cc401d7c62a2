// RoPE. Each token's cosines and sines are computed once for all of its heads, straight into the
// order in which chunks hold the channels.

#include "kernels/cpu/rope/plan.h"

#include <numbers>

#include "kernels/cpu/cache_append/slots.h"
#include "kernels/cpu/rope/functions.h"

namespace plumbline::cpu {
namespace {

int64_t span_of(const RopeParams& p) { return p.interleaved ? 2 * p.pairs() : p.pairs(); }

// Slot by slot: the revolutions per position, and the axis of that position. An interleaved pair
// has two slots, the first negative: then every channel is x * cos + partner * sin.
struct SlotTurns {
  std::vector<double> turns;
  std::vector<int32_t> axes;

  SlotTurns(const Target& target, const RopeParams& p, double direction)
      : turns(round_up(span_of(p), target.chunk())), axes(p.pair_axes ? turns.size() : 0) {
    const int64_t chunk = target.chunk();
    for (int64_t slot = 0; slot < std::ssize(turns); ++slot) {
      const int64_t channel = chunk_start(slot - slot % chunk, span_of(p), chunk) +
                              channel_in_chunk(p.q.dtype, target.lanes, slot % chunk);
      if (channel >= span_of(p)) continue;
      const int64_t pair = p.interleaved ? channel / 2 : channel;
      const double frequency = direction * read_as<float>(address(p.inv_freq, pair));
      turns[slot] =
          (p.interleaved && channel % 2 == 0 ? -frequency : frequency) / (2 * std::numbers::pi);
      if (p.pair_axes) axes[slot] = read_as<int32_t>(address(p.pair_axes, pair));
    }
  }
};

}  // namespace

Plan plan_rope(const Machine& machine, std::string_view name, const RopeParams& p,
               double direction) {
  const auto functions = machine.target->find<RopeFunctions>(p.q.dtype);
  const SlotTurns slots(*machine.target, p, direction);
  const int64_t count = std::ssize(slots.turns);
  const int64_t rotated_bytes = 2 * p.pairs() * size_of(p.q.dtype);
  const bool stream = rotated_bytes == row_bytes(p.q) &&
                      should_stream(*machine.target, {p.q_out, p.k_out}, span_of(p));
  const auto rotate = [=](int64_t sequence, int64_t token, float* cos) {
    float* sin = cos + count;
    const auto position = [&](int64_t axis) {
      return read_as<int32_t>(address(p.positions, sequence, token, axis));
    };
    if (p.pair_axes) {
      auto* turns = reinterpret_cast<double*>(sin + count);
      for (int64_t i = 0; i < count; ++i) turns[i] = slots.turns[i] * position(slots.axes[i]);
      functions.cos_sin(turns, count, 1, p.amplitude, cos, sin);
    } else {
      functions.cos_sin(slots.turns.data(), count, position(0), p.amplitude, cos, sin);
    }
    const auto rotate_heads = [&](const TensorView& in, const TensorView& out, int64_t slot) {
      const Rows from = heads_of(in, sequence, token);
      const Rows to = heads_of(out, sequence, slot);
      functions.rotate({from, to, 2 * p.pairs(), cos, sin, p.interleaved, stream});
      if (rotated_bytes < row_bytes(in)) {
        copy_rows({from.data + rotated_bytes, from.stride, from.count},
                  {to.data + rotated_bytes, to.stride}, row_bytes(in) - rotated_bytes);
      }
    };
    const int64_t slot = cache_slot(p, sequence, token);
    rotate_heads(p.q, p.q_out, token);
    if (p.k) rotate_heads(p.k, p.k_out, slot);
    if (p.v)
      copy_rows(heads_of(p.v, sequence, token), heads_of(p.v_out, sequence, slot), row_bytes(p.v));
  };
  const auto check = [=](float*, float*) {
    require_up_to(p.kName, "cache_offsets", p.cache_offsets, p.k_out.shape[1] - p.k.shape[1]);
    require_up_to(p.kName, "pair_axes", p.pair_axes, p.positions.width() - 1);
  };
  const int64_t tokens = p.q.shape[1];
  const RowWork work = {.name = machine.kernel_name(name, p.q.dtype),
                        .rows = p.q.shape[0] * tokens,
                        .row_bytes = (p.q.shape[2] + p.k.shape[2]) * row_bytes(p.q),
                        .stream = stream,
                        .scratch = 4 * count,
                        .prepare = check};
  return plan_runs(machine, work, [=](const RowRun& run) {
    for (int64_t i = run.begin; i < run.end; ++i) rotate(i / tokens, i % tokens, run.scratch);
  });
}

template <>
Plan plan_kernel(const Machine& machine, const RopeParams& p) {
  return plan_rope(machine, p.cache_offsets ? "rope_append" : "rope", p, 1);
}

}  // namespace plumbline::cpu
