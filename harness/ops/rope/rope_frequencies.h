#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace plumbline {

enum class RopeScaling : uint8_t { none, linear, llama3, yarn, proportional, dynamic, longrope };

// What config.json says of RoPE.
struct RopeSettings {
  double theta = 10000;
  RopeScaling scaling = RopeScaling::none;
  double factor = 1;
  double original_length = 0;  // llama3, YaRN, dynamic and longrope
  double low_freq_factor = 1;  // llama3
  double high_freq_factor = 4;
  double beta_fast = 32;  // YaRN
  double beta_slow = 1;
  bool truncate = true;
  std::optional<double> attention_factor;  // YaRN and longrope, which have defaults
  double rotated_share = 1;     // proportional: of the pairs; the others have frequency 0
  std::vector<float> divisors;  // of each frequency, where a file gives its scaling as a table

  std::vector<float> long_divisors;  // longrope: in their place, past the original length
  int64_t length = 0;                // dynamic and longrope: of the longest sequence so far
  std::vector<int64_t> sections;     // multi-axis: how many pairs each axis turns
  bool interleaved = false;          // a pair's channels are neighbours

  bool depends_on_length() const {
    return scaling == RopeScaling::dynamic || scaling == RopeScaling::longrope;
  }
  // The axis of each pair. The axes take turns, for as long as each has pairs left.
  std::vector<float> pair_axes(int64_t pairs) const;
  // Multiplies cos and sin.
  double amplitude() const;
  // For `head_dim` rotated channels: half as many frequencies, in radians per position.
  std::vector<float> inv_freq(int64_t head_dim) const;

  // "theta 500000, llama3 scaling by 8"
  std::string text() const;

  bool operator==(const RopeSettings&) const = default;
};

}  // namespace plumbline
