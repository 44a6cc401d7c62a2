#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "kernels/api/tensor.h"

namespace plumbline {

// SplitMix64. The same seed gives the same numbers on every host and with any number of threads.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) { state_ = bits(); }

  uint64_t bits() {
    uint64_t z = state_ += 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
  }
  int64_t below(int64_t limit) { return static_cast<int64_t>(bits() % limit); }
  // In [-1, 1).
  double uniform() { return static_cast<double>(static_cast<int64_t>(bits())) * 0x1p-63; }
  // Nearly standard normal, and fast: the sum of three 21-bit uniforms.
  float bell() {
    constexpr uint64_t kLow = (1 << 21) - 1;
    const uint64_t z = bits();
    const auto sum = static_cast<int32_t>((z & kLow) + (z >> 21 & kLow) + (z >> 43));
    // Not a power of two, so that every bit of the significand varies.
    return (static_cast<float>(sum) - 1.5F * kLow) * (1.0001F / (1 << 20));
  }

 private:
  uint64_t state_;
};

// Fills a tensor with bell-shaped noise. `shape`, if given, edits each row before it is stored.
void fill_random(const TensorView& tensor, Random& random, float deviation = 1,
                 const std::function<void(int64_t row, std::span<float> values)>& shape = {});

// Weights as a model has them: a matrix keeps its input's size, and a norm's weights are near 1.
void fill_matrix(const TensorView& weight, Random& random);
void fill_norm_weight(const TensorView& weight, Random& random);

}  // namespace plumbline
