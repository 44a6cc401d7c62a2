// The build names the table, and renames Eigen's namespace, so that the linker cannot take one
// instruction set's templates for another's.

#include "reference/product/product.h"

#include <Eigen/Core>

namespace plumbline::reference {

namespace {

template <class T>
void multiply(const RowMajor<T>& a, const RowMajor<T>& b, bool transposed, T* out) {
  using Dense = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  using Strided = Eigen::Map<const Dense, Eigen::Unaligned, Eigen::OuterStride<>>;
  const Strided left(a.data, a.rows, a.columns, Eigen::OuterStride<>(a.stride));
  const Strided right(b.data, b.rows, b.columns, Eigen::OuterStride<>(b.stride));
  Eigen::Map<Dense> result(out, a.rows, transposed ? b.rows : b.columns);
  if (transposed) {
    result.noalias() = left * right.transpose();
  } else {
    result.noalias() = left * right;
  }
}

}  // namespace

const Products PLUMBLINE_PRODUCTS = {multiply<double>, multiply<float>};

}  // namespace plumbline::reference
