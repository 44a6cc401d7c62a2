#pragma once

#include "kernels/cpu/simd/target.h"

namespace plumbline::cpu {

struct HeadRotation {
  Rows in, out;
  int64_t width;
  const float* cos;  // chunk by chunk; see plan.cpp
  const float* sin;
  bool interleaved;
  bool stream;
};

struct RopeFunctions {
  // amplitude * cos and sin of 2 pi * position * turns[i]
  void (*cos_sin)(const double* turns, int64_t count, double position, double amplitude, float* cos,
                  float* sin);
  void (*rotate)(const HeadRotation&);
};

}  // namespace plumbline::cpu
