#include "harness/ops/rope/parts.h"
#include "reference/rope/positions.h"

namespace plumbline {
namespace {

enum class RopeStyle : uint8_t {
  fp32_angles,
  eager,
  fp64_angles,
  angles_in_16_bits,
  pairs_within_rotated_part,
  pairs_across_head
};

void toy_rotate(const RopeParams& op, RopeStyle style, const TensorView& from, const TensorView& to,
                bool append, bool turn) {
  const auto [batch, tokens, heads, dim] = from.shape;
  const std::vector<float> inv_freq = float_row(op.inv_freq, 0);
  const auto term = [&](float x) { return style == RopeStyle::eager ? rounded(from.dtype, x) : x; };
  const int64_t pairs =
      op.pairs() -
      (style == RopeStyle::pairs_within_rotated_part ? std::ranges::count(inv_freq, 0.0F) : 0);
  for (int64_t row = 0; row < from.rows(); ++row) {
    const int64_t b = row / heads / tokens;
    const int64_t t = row / heads % tokens;
    std::vector<float> x = float_row(from, row);
    for (int64_t pair = 0; turn && pair < pairs; ++pair) {
      const double position = reference::position_of(op, row / heads, pair);
      auto angle =
          static_cast<float>(style == RopeStyle::fp64_angles
                                 ? std::remainder(position * inv_freq[pair], 2 * std::numbers::pi)
                                 : position * inv_freq[pair]);
      if (style == RopeStyle::angles_in_16_bits) angle = rounded(DType::bf16, angle);
      const float cos = term(op.amplitude * std::cos(angle));
      const float sin = term(op.amplitude * std::sin(angle));
      float& low = x[op.interleaved ? 2 * pair : pair];
      const int64_t partner = pair + (style == RopeStyle::pairs_across_head ? dim / 2 : pairs);
      float& high = x[op.interleaved ? 2 * pair + 1 : partner];
      const float turned_low = term(low * cos) - term(high * sin);
      high = term(high * cos) + term(low * sin);
      low = turned_low;
    }
    const int64_t slot =
        t + (append ? static_cast<int64_t>(reference::load(op.cache_offsets, b)) : 0);
    reference::store_row(to, (b * to.shape[1] + slot) * heads + row % heads, x.data());
  }
}

Routine toy_rope(RopeStyle style) {
  return [style](const RopeParams& op, int) {
    const bool append = static_cast<bool>(op.cache_offsets);
    toy_rotate(op, style, op.q, op.q_out, false, true);
    if (op.k) toy_rotate(op, style, op.k, op.k_out, append, true);
    if (op.v) toy_rotate(op, style, op.v, op.v_out, append, false);
  };
}

// As an engine would that misreads one kind of config: where the frequencies are those of
// `scaling`, it computes them from settings that `spoil` has changed.
void misread_config(RopeParams& op, HostTensors& storage, RopeScaling scaling,
                    void (*spoil)(RopeSettings&)) {
  RopeSettings rope = case_rope(scaling, op.pairs());
  rope.length = longest_length(op);
  if (rope.inv_freq(2 * op.pairs()) != float_row(op.inv_freq, 0)) return;
  spoil(rope);
  reference::store_row(op.inv_freq = storage.allocate(op.inv_freq), 0,
                       rope.inv_freq(2 * op.pairs()).data());
}

}  // namespace

SpecimenSet rope_specimens() {
  using Params = RopeParams;
  const Misreading<Params> misread{toy_rope(RopeStyle::fp32_angles)};
  SpecimenSet set;
  set.honest = {{"fp32 angles", toy_rope(RopeStyle::fp32_angles)},
                {"eager", toy_rope(RopeStyle::eager), kEagerRounding},
                {"fp64 range reduction", toy_rope(RopeStyle::fp64_angles)}};
  set.bugs = {
      misread({"adjacent channels paired", "rope_interleaved"},
              [](Params& op) { op.interleaved = true; }),
      {{"angles in 16 bits", "rope_low_precision"}, toy_rope(RopeStyle::angles_in_16_bits)},
      misread({"frequencies in 16 bits", "rope_low_precision"},
              [](Params& op, HostTensors& storage) {
                replace_each(op.inv_freq, storage, [](float f) { return rounded(DType::f16, f); });
              }),
      misread({"positions off by one", "rope_position_offset"},
              [](Params& op, HostTensors& storage) {
                replace_each(op.positions, storage, [](float position) { return position + 1; });
              }),
      misread({"llama3 scaling ignored", "rope_scaling_ignored"},
              [](Params& op, HostTensors& storage) {
                misread_config(op, storage, RopeScaling::llama3,
                               [](RopeSettings& rope) { rope.scaling = RopeScaling::none; });
              }),
      misread({"llama3 factor fixed at 32", "rope_scaling_factor"},
              [](Params& op, HostTensors& storage) {
                misread_config(op, storage, RopeScaling::llama3,
                               [](RopeSettings& rope) { rope.factor = 32; });
              }),
      misread({"YaRN ramp ends rounded the wrong way", "rope_yarn_truncate"},
              [](Params& op, HostTensors& storage) {
                misread_config(op, storage, RopeScaling::yarn,
                               [](RopeSettings& rope) { rope.truncate = !rope.truncate; });
              }),
      misread({"YaRN amplitude dropped", "rope_scaling_ignored output_factor"},
              [](Params& op) { op.amplitude = 1; }),
      misread({"theta of the other layer type", "rope_theta"},
              [](Params& op, HostTensors& storage) {
                misread_config(op, storage, RopeScaling::none,
                               [](RopeSettings& rope) { rope.theta = 10000; });
              }),
      {"partial RoPE pairs within the rotated part",
       toy_rope(RopeStyle::pairs_within_rotated_part)},
      {{"a rotated part's pairs taken across the head", "rope_partial"},
       toy_rope(RopeStyle::pairs_across_head)},
      misread({"every pair takes the first axis", "rope_axes"},
              [](Params& op) { op.pair_axes = {}; }),
      misread({"dynamic scaling never sets in", "rope_scaling_ignored rope_theta"},
              [](Params& op, HostTensors& storage) {
                misread_config(op, storage, RopeScaling::dynamic,
                               [](RopeSettings& rope) { rope.length = 0; });
              }),
      misread({"longrope keeps its short factors", "rope_scaling_ignored"},
              [](Params& op, HostTensors& storage) {
                misread_config(op, storage, RopeScaling::longrope,
                               [](RopeSettings& rope) { rope.length = 0; });
              }),
      misread("appended one slot late",
              [](Params& op, HostTensors& storage) {
                if (op.cache_offsets)
                  replace_each(op.cache_offsets, storage, [](float slot) { return slot + 1; });
              }),
  };
  add_output_bugs(set);
  return set;
}

}  // namespace plumbline
