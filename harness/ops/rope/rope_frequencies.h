#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace plumbline {

enum class RopeScaling : uint8_t { none, linear, llama3, yarn, proportional };

// What config.json says of RoPE.
struct RopeSettings {
  double theta = 10000;
  RopeScaling scaling = RopeScaling::none;
  double factor = 1;
  double original_length = 0;  // llama3 and YaRN
  double low_freq_factor = 1;  // llama3
  double high_freq_factor = 4;
  double beta_fast = 32;  // YaRN
  double beta_slow = 1;
  bool truncate = true;
  std::optional<double> attention_factor;  // YaRN; 0.1 ln(factor) + 1 if not given
  double rotated_share = 1;     // proportional: of the pairs; the others have frequency 0
  std::vector<float> divisors;  // of each frequency, where a file gives its scaling as a table

  // Multiplies cos and sin.
  double amplitude() const;
  // head_dim / 2 frequencies, in radians per position.
  std::vector<float> inv_freq(int64_t head_dim) const;

  // "theta 500000, llama3 scaling by 8"
  std::string text() const;

  bool operator==(const RopeSettings&) const = default;
};

}  // namespace plumbline
