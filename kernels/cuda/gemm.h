#pragma once

#include <cstdint>

#include "kernels/api/dtype.h"

namespace plumbline::cuda {

// A batch of matrices as stored, in cuBLASLt's terms: column-major, counted in elements.
struct GemmMatrix {
  DType dtype = DType::f32;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t leading = 0;
  int64_t batch_stride = 0;
  uint32_t alignment = 256;  // in bytes, of every column of every matrix

  bool operator==(const GemmMatrix&) const = default;
};

// d = op(a) op(b) + bias, summed in fp32. The fields mirror cuBLASLt's descriptors one to one.
struct Gemm {
  GemmMatrix a, b, d;
  int64_t batch = 1;
  bool transpose_a = false;
  bool bias = false;  // one value for each row of d, of d's type, aligned to 256 bytes
  bool transpose_b = false;

  bool operator==(const Gemm&) const = default;
};

struct GemmOperands {
  const void* a = nullptr;
  const void* b = nullptr;
  void* d = nullptr;
  const void* bias = nullptr;
  void* workspace = nullptr;  // aligned to 256 bytes
};

class GemmPlan {
 public:
  virtual ~GemmPlan() = default;
  virtual int64_t workspace_bytes() const = 0;
  virtual void run(const GemmOperands& operands) const = 0;
};

}  // namespace plumbline::cuda
