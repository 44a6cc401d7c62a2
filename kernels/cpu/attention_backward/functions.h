#pragma once

#include "kernels/cpu/simd/target.h"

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

using ScoreGradientKernel = void (*)(const ScoreGradients&);

}  // namespace plumbline::cpu
