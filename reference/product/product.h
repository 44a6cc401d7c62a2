#pragma once

#include <cstdint>

// Eigen's matrix product, which is most of the reference's time, built for each instruction set.
namespace plumbline::reference {

template <class T>
struct RowMajor {
  const T* data;
  int64_t rows, columns, stride;
};

// Writes a b, or a b^T, to dense rows.
template <class T>
using Multiply = void (*)(const RowMajor<T>& a, const RowMajor<T>& b, bool transposed, T* out);

struct Products {
  Multiply<double> wide;
  Multiply<float> narrow;
};

extern const Products kProducts_baseline, kProducts_avx2, kProducts_avx512;

}  // namespace plumbline::reference
