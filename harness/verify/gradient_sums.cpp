#include "harness/verify/gradient_sums.h"

#include <algorithm>

namespace plumbline {

using reference::Matrix;

GradientSum::GradientSum(int64_t tokens, int64_t features)
    : GradientSum(Matrix::Zero(tokens, features)) {}

GradientSum::GradientSum(const Matrix& exact)
    : value_(exact),
      variance_(Matrix::Zero(exact.rows(), exact.cols())),
      shared_(variance_),
      bound_(variance_),
      rounded_(exact),
      size_(exact.abs()) {}

void GradientSum::set(const reference::Expected& share, int64_t first_token) {
  const auto put = [&](Matrix& whole, const Matrix& part) {
    std::copy_n(part.data(), part.size(), &whole(first_token, 0));
  };
  put(value_, share.value);
  put(variance_, share.spread);
  put(shared_, share.shared);
  put(bound_, share.bound);
  put(rounded_, (share.emulated.size() > 0 ? share.emulated : share.value).unaryExpr([&](double y) {
    return share.grid.round(y);
  }));
  put(size_, share.value.abs());
}

void GradientSum::add(const GradientSum& other) {
  for (const auto part : {&GradientSum::value_, &GradientSum::variance_, &GradientSum::shared_,
                          &GradientSum::bound_, &GradientSum::rounded_, &GradientSum::size_}) {
    this->*part += other.*part;
  }
  terms_ += other.terms_;
}

reference::Expected GradientSum::expected(const reference::Request& request) const {
  reference::Expected sum("out", request.tokens, 1, value_.cols(), request);
  const auto rows = [&](const Matrix& whole) {
    return Matrix(whole(request.tokens, Eigen::indexing::all));
  };
  const reference::Format format = request.format();
  sum.value = rows(value_);
  // The terms may be added in any order, and each partial sum rounded. In fp32, autograd also adds
  // the pieces of a norm's share one by one.
  const auto terms = static_cast<double>(terms_);
  sum.variance = rows(variance_) + rows(size_).unaryExpr([&](double size) {
    return (terms - 2) * format.rounding_variance(size) + terms * reference::kNu * size * size;
  });
  sum.shared = rows(shared_);
  sum.bound = rows(bound_);
  sum.emulated = rows(rounded_);
  sum.finish();
  return sum;
}

}  // namespace plumbline
