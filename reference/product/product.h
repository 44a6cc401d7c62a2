#pragma once

#include <cstdint>

// Eigen's fp64 matrix product, which is most of the reference's time, built for each instruction
// set.
namespace plumbline::reference {

struct RowMajor {
  const double* data;
  int64_t rows, columns, stride;
};

// Each writes a b, or a b^T, to dense rows.
void multiply_baseline(const RowMajor& a, const RowMajor& b, bool transposed, double* out);
void multiply_avx2(const RowMajor& a, const RowMajor& b, bool transposed, double* out);
void multiply_avx512(const RowMajor& a, const RowMajor& b, bool transposed, double* out);

}  // namespace plumbline::reference
