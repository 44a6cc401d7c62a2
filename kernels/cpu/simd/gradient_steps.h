#pragma once

// The vector code behind the backward kernels; target.h explains the layouts.

#include <array>
#include <cstddef>
#include <cstdint>

namespace plumbline::cpu {

// Turns q.k into p, and dout.v into ds without the scale. Both are [queries][vectors * L].
struct ScoreGradients {
  float* scores;
  float* products;
  int64_t queries;
  int64_t vectors;
  const float* lse;    // by query
  const float* delta;  // by query: dout.out
  float scale;
  float softcap;
};

// Like NormStep, a pipeline: it writes one row's gradient while it sums over the next.
struct NormGradientStep {
  struct Row {
    const std::byte* x = nullptr;
    const std::byte* dout = nullptr;
    const std::byte* dsum = nullptr;
    std::byte* dx = nullptr;
  };
  Row current, next;
  float factor;  // dx = factor * dout * weight - along * x
  float along;
  const float* weights;  // from `load_norm_weights`
  float* dweight;        // in the same order; is added to
  int64_t width;
  bool stream;
};

struct NormSums {
  float squares;   // of x
  float products;  // x * dout * weight
};

struct GateGradientRow {
  const std::byte *gate, *up, *dout;
  std::byte *dgate, *dup;
  int64_t width;
};

struct GradientFunctions {
  NormSums (*norm)(const NormGradientStep&);  // returns the next row's sums
  void (*store_norm_weights)(const float* chunks, int64_t width, std::byte* row);
  std::array<void (*)(const GateGradientRow&), 4> gate;  // by Activation
};

}  // namespace plumbline::cpu
