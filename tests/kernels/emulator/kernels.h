#pragma once

// What the .cu files of this folder give their tests.

#include <cstdint>
#include <string>
#include <vector>

#include "kernels/cuda/device/args.h"
#include "kernels/cuda/ptx/tensor_map.h"

namespace plumbline::emulator {

// An expression of three words, as a GPU and as the host compute it.
struct Expression {
  const char* text;
  void (*launch)(const uint64_t* operands, uint64_t* results, int count);
  uint64_t (*on_host)(uint64_t a, uint64_t b, uint64_t c);
  int ulps;  // by which a float result may differ
};
std::vector<Expression> expressions();

// `in` has kPlantedValues floats, all ones, and `out` as many zeros.
inline constexpr int kPlantedValues = 1000;
struct PlantedFault {
  const char* name;  // stands in a comment on the line that is to be reported
  const char* report;
  void (*launch)(bool faulty, const float* in, float* out);
  float first_output;  // of the honest form
};
std::vector<PlantedFault> planted_faults();

// Common ways of writing CUDA. `out` has kIdiomValues zeros.
inline constexpr int kIdiomValues = 256;
struct Idiom {
  const char* name;
  void (*launch)(int* out);
  int (*expected)(int index);
};
std::vector<Idiom> idioms();

// Kernels in our own wrappers, each right unless told to leave one thing out.
enum class Slip : uint8_t {
  none,
  wait,
  barrier_before_reading,
  barrier_before_reuse,
  global_overrun,
  global_underrun,
  shared_overrun,
  alignment,
  shuffle_in_a_branch,
  expected_bytes,
  mbarrier_wait,
  proxy_fence,
  wgmma_fence,
  wgmma_wait,
  swizzle,
};

struct SlipArgs {
  static constexpr int kThreads = 128;
  static constexpr int kRounds = 4;

  cuda::TensorMap map;
  const uint32_t* in;  // word i is i
  uint32_t* out;       // zeros if it is right
  Slip slip;
};

struct SlipKernels {
  cuda::Entry<SlipArgs> staged_sum, mirror, hopper_square, matrix_rows;
};
SlipKernels slip_kernels();

}  // namespace plumbline::emulator
