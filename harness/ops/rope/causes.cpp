#include "harness/ops/rope/parts.h"
#include "reference/rope/positions.h"

namespace plumbline {
namespace {

RopeParams& rope_of(Edit& edit) { return std::get<RopeParams>(edit.op); }

// Gives each pair the angle that `angle_of(token, position, frequency)` returns.
Mutation with_angles(const std::function<double(int64_t, double, double)>& angle_of) {
  return [angle_of](Edit& edit) {
    RopeParams& op = rope_of(edit);
    const RopeParams given = op;
    const reference::Matrix inv_freq = reference::load_all(op.inv_freq);
    op.pair_axes = {};
    op.positions = edit.storage.allocate(DType::i32, {op.q.shape[0], op.q.shape[1]});
    op.inv_freq = edit.storage.allocate(DType::f64, {op.positions.elements(), inv_freq.size()});
    for (const int64_t token : edit.tokens) {
      reference::store(op.positions, token, 1);
      for (int64_t pair = 0; pair < inv_freq.size(); ++pair) {
        reference::store(
            op.inv_freq, token * inv_freq.size() + pair,
            angle_of(token, reference::position_of(given, token, pair), inv_freq(pair)));
      }
    }
  };
}

Mutation with_settings(const RopeSettings& rope) {
  return [rope](Edit& edit) {
    RopeParams& op = rope_of(edit);
    op.inv_freq = edit.storage.allocate(DType::f32, {op.inv_freq.width()});
    reference::store_row(op.inv_freq, 0, rope.inv_freq(2 * op.pairs()).data());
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
  if (rope.depends_on_length()) {
    RopeSettings other = rope;
    const bool is_long = static_cast<double>(rope.length) > rope.original_length;
    other.length = is_long ? 0 : static_cast<int64_t>(rope.original_length * rope.factor);
    suspect.consider(
        "rope_scaling_ignored",
        fmt::format("RoPE with the frequencies of a {} sequence", is_long ? "short" : "long"),
        with_settings(other));
  }
  if (rope.scaling == RopeScaling::longrope)
    return suspect.consider("rope_scaling_ignored", "RoPE without longrope's amplitude",
                            with_scalar("amplitude", 1));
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

// The op over whole heads, with these frequencies for its first pairs and 0 for the others.
Mutation across_head(const std::vector<float>& inv_freq) {
  return [=](Edit& edit) {
    RopeParams& op = rope_of(edit);
    op.pair_axes = {};
    op.inv_freq = edit.storage.allocate(DType::f32, {op.q.width() / 2});
    std::ranges::copy(inv_freq, op.inv_freq.as<float>());
  };
}

void rope_width(Suspect& suspect, const RopeParams& op, const RopeSettings& rope) {
  if (2 * op.pairs() == op.q.width()) return;
  suspect.consider("rope_partial",
                   "RoPE that pairs channels across the whole head, not within the rotated part",
                   across_head(rope.inv_freq(2 * op.pairs())));
  suspect.consider("rope_partial", "RoPE over the whole head",
                   across_head(rope.inv_freq(op.q.width())));
  suspect.consider("rope_partial", "RoPE with the frequencies of a whole head", [&](Edit& edit) {
    rope_of(edit).inv_freq = edit.storage.allocate(DType::f32, {op.pairs()});
    reference::store_row(rope_of(edit).inv_freq, 0, rope.inv_freq(op.q.width()).data());
  });
}

void rope_axis_order(Suspect& suspect, const RopeParams& op) {
  if (!op.pair_axes) return;
  suspect.consider("rope_axes", "RoPE that turns every pair by the first axis's position",
                   without({"pair_axes"}));
  suspect.consider("rope_axes", "RoPE that gives each axis a run of pairs", [](Edit& edit) {
    rewrite_operand(edit, "pair_axes", [](reference::Matrix& axes) {
      std::sort(axes.data(), axes.data() + axes.size());
    });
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
  rope_axis_order(suspect, op);
  if (!suspect.origin.has_value()) return;
  auto rope = std::any_cast<RopeSettings>(suspect.origin);
  rope.length = longest_length(op);
  rope_width(suspect, op, rope);
  rope_theta(suspect, rope);
  rope_scaling(suspect, rope);
}

}  // namespace plumbline
