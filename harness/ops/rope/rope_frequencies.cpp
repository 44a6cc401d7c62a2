#include "harness/ops/rope/rope_frequencies.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace plumbline {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

double yarn_slowed_share(const RopeSettings& rope, double pair, double head_dim) {
  const auto pair_with_turns = [&](double turns) {
    return head_dim * std::log(rope.original_length / (kTurn * turns)) / (2 * std::log(rope.theta));
  };
  double low = pair_with_turns(rope.beta_fast);
  double high = pair_with_turns(rope.beta_slow);
  if (rope.truncate) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  high = std::min(high, head_dim - 1);
  if (low == high) high += 0.001;
  return std::clamp((pair - low) / (high - low), 0.0, 1.0);
}

// Every scaling blends f with f / factor; this is the weight of the latter.
double slowed_share(const RopeSettings& rope, double frequency, double pair, double head_dim) {
  switch (rope.scaling) {
    case RopeScaling::none:
    case RopeScaling::dynamic:
    case RopeScaling::longrope:
      return 0;
    case RopeScaling::linear:
    case RopeScaling::proportional:
      return 1;
    case RopeScaling::llama3: {
      const double turns = rope.original_length * frequency / kTurn;
      if (turns <= rope.low_freq_factor) return 1;
      if (turns >= rope.high_freq_factor) return 0;
      return (rope.high_freq_factor - turns) / (rope.high_freq_factor - rope.low_freq_factor);
    }
    case RopeScaling::yarn:
      return yarn_slowed_share(rope, pair, head_dim);
  }
  return 0;
}

}  // namespace

double RopeSettings::amplitude() const {
  if (scaling == RopeScaling::longrope)
    return attention_factor.value_or(
        factor > 1 ? std::sqrt(1 + std::log(factor) / std::log(original_length)) : 1);
  if (scaling != RopeScaling::yarn) return 1;
  return attention_factor.value_or(factor > 1 ? 0.1 * std::log(factor) + 1 : 1);
}

std::vector<float> RopeSettings::inv_freq(int64_t head_dim) const {
  std::vector<float> frequencies(head_dim / 2);
  const auto dim = static_cast<double>(head_dim);
  const auto rotated = static_cast<size_t>(rotated_share * dim / 2);
  const bool is_long = depends_on_length() && static_cast<double>(length) > original_length;
  const double stretch = factor * (static_cast<double>(length) / original_length - 1) + 1;
  const double base = is_long && scaling == RopeScaling::dynamic && dim > 2
                          ? theta * std::pow(stretch, dim / (dim - 2))
                          : theta;
  const std::vector<float>& table = is_long ? long_divisors : divisors;
  for (size_t i = 0; i < rotated; ++i) {
    const auto pair = static_cast<double>(i);
    const double plain = std::pow(base, -2 * pair / dim);
    const double slowed = slowed_share(*this, plain, pair, dim);
    const double divisor = i < table.size() ? table[i] : 1;
    frequencies[i] = static_cast<float>((plain * (1 - slowed) + plain / factor * slowed) / divisor);
  }
  return frequencies;
}

std::vector<float> RopeSettings::pair_axes(int64_t pairs) const {
  std::vector<float> axes(pairs);
  const int64_t count = std::ssize(sections);
  for (int64_t pair = 0; pair < pairs; ++pair) {
    if (pair / count < sections[pair % count]) axes[pair] = static_cast<float>(pair % count);
  }
  return axes;
}

std::string RopeSettings::text() const {
  constexpr std::array kScalings = {"no",           "linear",  "llama3",  "YaRN",
                                    "proportional", "dynamic", "longrope"};
  std::string said = fmt::format("theta {}", theta);
  if (!divisors.empty()) return said + ", scaled by a table";
  said += fmt::format(", {} scaling", kScalings[static_cast<size_t>(scaling)]);
  if (scaling != RopeScaling::none) said += fmt::format(" by {}", factor);
  if (original_length > 0 && scaling != RopeScaling::linear)
    said += fmt::format(" from {} tokens", original_length);
  if (scaling == RopeScaling::yarn && !truncate) said += ", its ramp not rounded to whole pairs";
  return said;
}

}  // namespace plumbline
