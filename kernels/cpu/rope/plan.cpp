// RoPE. Each token's cosines and sines are computed once for all of its heads, straight into the
// order in which chunks hold the channels.

#include "kernels/cpu/rope/plan.h"

#include <numbers>

#include "kernels/cpu/cache_append/slots.h"
#include "kernels/cpu/rope/functions.h"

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

}  // namespace

Plan plan_rope(const Machine& machine, std::string_view name, const RopeParams& p,
               double direction) {
  const auto functions = machine.target->find<RopeFunctions>(p.q.dtype);
  const std::vector<double> turns = turns_by_slot(*machine.target, p, direction);
  const bool stream = should_stream(*machine.target, {p.q_out, p.k_out},
                                    p.interleaved ? p.q.width() : p.q.width() / 2);
  const auto rotate = [=](int64_t sequence, int64_t token, float* cos) {
    float* sin = cos + turns.size();
    functions.cos_sin(turns.data(), std::ssize(turns),
                      read_as<int32_t>(address(p.positions, sequence, token)), p.amplitude, cos,
                      sin);
    const auto rotate_heads = [&](const TensorView& in, const TensorView& out, int64_t slot) {
      functions.rotate({heads_of(in, sequence, token), heads_of(out, sequence, slot), in.width(),
                        cos, sin, p.interleaved, stream});
    };
    const int64_t slot = cache_slot(p, sequence, token);
    rotate_heads(p.q, p.q_out, token);
    if (p.k) rotate_heads(p.k, p.k_out, slot);
    if (p.v)
      copy_rows(heads_of(p.v, sequence, token), heads_of(p.v_out, sequence, slot), row_bytes(p.v));
  };
  const auto check = [=](float*, float*) {
    require_up_to(p.kName, "cache_offsets", p.cache_offsets, p.k_out.shape[1] - p.k.shape[1]);
  };
  const int64_t tokens = p.q.shape[1];
  const RowWork work = {.name = machine.kernel_name(name, p.q.dtype),
                        .rows = p.q.shape[0] * tokens,
                        .row_bytes = (p.q.shape[2] + p.k.shape[2]) * row_bytes(p.q),
                        .stream = stream,
                        .scratch = 2 * std::ssize(turns),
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
