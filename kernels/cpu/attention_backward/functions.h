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

struct BackwardFunctions {
  void (*score_gradients)(const ScoreGradients&);
  // For targets with pairs. Rounds p and ds in place, to cells of two queries, whose count must be
  // even. `rows` receive ds as bf16, and after it half a vector of anything.
  void (*pair_gradients)(const ScoreGradients&, const Rows& rows);
};

}  // namespace plumbline::cpu
