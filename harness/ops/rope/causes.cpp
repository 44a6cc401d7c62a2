#include "harness/ops/rope/parts.h"

namespace plumbline {
namespace {

RopeParams& rope_of(Edit& edit) { return std::get<RopeParams>(edit.op); }

// Gives each pair the angle that `angle_of(token, position, frequency)` returns.
Mutation with_angles(const std::function<double(int64_t, double, double)>& angle_of) {
  return [angle_of](Edit& edit) {
    RopeParams& op = rope_of(edit);
    const reference::Matrix positions = reference::load_all(op.positions);
    const reference::Matrix inv_freq = reference::load_all(op.inv_freq);
    op.positions = edit.storage.allocate(DType::i32, {positions.rows(), positions.cols()});
    op.inv_freq = edit.storage.allocate(DType::f64, {positions.size(), inv_freq.size()});
    for (const int64_t token : edit.tokens) {
      reference::store(op.positions, token, 1);
      for (int64_t pair = 0; pair < inv_freq.size(); ++pair) {
        reference::store(op.inv_freq, token * inv_freq.size() + pair,
                         angle_of(token, positions(token), inv_freq(pair)));
      }
    }
  };
}

Mutation with_settings(const RopeSettings& rope) {
  return [rope](Edit& edit) {
    RopeParams& op = rope_of(edit);
    op.inv_freq = edit.storage.allocate(DType::f32, {op.inv_freq.width()});
    reference::store_row(op.inv_freq, 0, rope.inv_freq(op.q.width()).data());
    op.amplitude = static_cast<float>(rope.amplitude());
  };
}

void rope_pairing(Suspect& suspect, const RopeParams& op) {
  suspect.consider("rope_interleaved",
                   op.interleaved ? "RoPE that pairs the two halves, not adjacent channels"
                                  : "RoPE that pairs adjacent channels, not the two halves",
                   with_scalar("interleaved", !op.interleaved));
}

void rope_direction(Suspect& suspect, const RopeParams& op) {
  suspect.consider("rope_reversed", "RoPE that turns the other way",
                   with_angles([](int64_t, double position, double frequency) {
                     return -position * frequency;
                   }));
  // A lone token that is not turned is more often one whose position was lost.
  const Claim claim = op.q.shape[1] == 1 && !suspect.confirming() ? Claim::general : Claim::exact;
  const Mutation unturned = [](Edit& edit) {
    with_angles([](int64_t, double, double) { return 0; })(edit);
    rope_of(edit).amplitude = 1;
  };
  suspect.consider("rope_skipped", "no rotation at all", unturned, claim);
}

void rope_theta(Suspect& suspect, const RopeSettings& rope) {
  suspect.fit("rope_theta", fmt::format("RoPE with theta {{}}; the config says {:.9g}", rope.theta),
              {.low = 10, .high = 1e10, .rippled = true}, [&](Edit& edit, double theta) {
                RopeSettings other = rope;
                other.theta = theta;
                with_settings(other)(edit);
              });
}

void rope_scaling(Suspect& suspect, const RopeSettings& rope) {
  if (rope.scaling == RopeScaling::none) return;
  const Mutation unscaled = with_settings({.theta = rope.theta});
  suspect.consider("rope_scaling_ignored", "RoPE without the config's scaling", unscaled);
  if (rope.rotated_share < 1) {
    RopeSettings compact = rope;
    compact.theta = std::pow(rope.theta, 1 / rope.rotated_share);
    suspect.consider("rope_partial",
                     "RoPE whose frequencies are those of a head of the rotated channels alone",
                     with_settings(compact));
  }
  if (rope.scaling == RopeScaling::yarn) {
    suspect.consider("rope_scaling_ignored", "RoPE with YaRN's amplitude but unscaled frequencies",
                     [&](Edit& edit) {
                       unscaled(edit);
                       rope_of(edit).amplitude = static_cast<float>(rope.amplitude());
                     });
    suspect.consider("rope_scaling_ignored", "RoPE without YaRN's amplitude",
                     with_scalar("amplitude", 1));
    RopeSettings other = rope;
    other.truncate = !rope.truncate;
    suspect.consider("rope_yarn_truncate", fmt::format("YaRN with truncate = {}", other.truncate),
                     with_settings(other));
  }
  suspect.fit("rope_scaling_factor",
              fmt::format("RoPE scaled by {{}}; the config says {:.9g}", rope.factor),
              {.low = 1.1, .high = 1024, .rippled = true}, [&](Edit& edit, double factor) {
                RopeSettings other = rope;
                other.factor = factor;
                with_settings(other)(edit);
              });
}

void rope_positions(Suspect& suspect, const RopeParams& op) {
  for (const bool from_slot : {false, true}) {
    suspect.consider(
        "rope_position_offset",
        fmt::format("RoPE that counts this step's positions from {}, ignoring position_ids",
                    from_slot ? suspect.first_slot : 0),
        [=](Edit& edit) {
          const int64_t first = from_slot ? edit.first_slot : 0;
          const int64_t length = rope_of(edit).q.shape[1];
          with_angles([=](int64_t token, double, double frequency) {
            return static_cast<double>(first + token % length) * frequency;
          })(edit);
        });
  }
  if (op.q.shape[0] > 1) {
    suspect.consider("rope_position_offset", "every sequence at the first one's positions",
                     [](Edit& edit) { rope_of(edit).positions.strides[0] = 0; });
  }
  suspect.consider("term_factor", "RoPE applied twice", [](Edit& edit) {
    with_angles(
        [](int64_t, double position, double frequency) { return 2 * position * frequency; })(edit);
    rope_of(edit).amplitude *= rope_of(edit).amplitude;
  });
  // The commonest slip, which spares the slow search.
  for (const double offset : {1.0, -1.0}) {
    suspect.consider("rope_position_offset",
                     fmt::format("RoPE with every position off by {}", offset),
                     with_angles([=](int64_t, double position, double frequency) {
                       return (position + offset) * frequency;
                     }));
  }
  suspect.fit("rope_position_offset", "RoPE with every position off by {}",
              {.low = -(1 << 18), .high = 1 << 18, .integer = true, .rippled = true},
              [](Edit& edit, double offset) {
                with_angles([=](int64_t, double position, double frequency) {
                  return (position + offset) * frequency;
                })(edit);
              });
}

void rope_precision(Suspect& suspect) {
  for (const DType dtype : {DType::bf16, DType::f16}) {
    const reference::Format format = reference::Format::of(dtype);
    for (unsigned rounded = 1; rounded < 8; ++rounded) {
      const auto maybe = [=](unsigned part, double x) {
        return (rounded & part) != 0 ? format.round(x) : x;
      };
      const auto named = [=](unsigned part, const char* name) {
        return (rounded & part) != 0 ? name : "";
      };
      suspect.consider(
          "rope_low_precision",
          fmt::format("RoPE with these in {}:{}{}{}", name_of(dtype), named(1, " positions"),
                      named(2, " frequencies"), named(4, " angles")),
          with_angles([=](int64_t, double position, double frequency) {
            return maybe(4, static_cast<float>(maybe(1, position) * maybe(2, frequency)));
          }));
    }
  }
}

}  // namespace

void try_rope_causes(Suspect& suspect, const RopeParams& op) {
  rope_pairing(suspect, op);
  rope_direction(suspect, op);
  rope_positions(suspect, op);
  rope_precision(suspect);
  const auto* rope = std::any_cast<RopeSettings>(&suspect.origin);
  if (rope == nullptr) return;
  rope_theta(suspect, *rope);
  rope_scaling(suspect, *rope);
}

}  // namespace plumbline
