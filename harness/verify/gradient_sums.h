#pragma once

#include "reference/expected.h"

// A tensor that several ops read has a gradient that is the sum of their shares. No dump has the
// shares, so their budgets are carried to the sum, which is judged for all of them.
namespace plumbline {

class GradientSum {
 public:
  GradientSum(int64_t tokens, int64_t features);
  // A gradient that the dump has.
  explicit GradientSum(const reference::Matrix& exact);

  // Some tokens of a share, which the engine may have rounded.
  void set(const reference::Expected& share, int64_t first_token);
  void add(const GradientSum& other);

  reference::Expected expected(const reference::Request& request) const;

 private:
  reference::Matrix value_, variance_, shared_, bound_;
  reference::Matrix rounded_;  // the sum of the rounded shares
  reference::Matrix size_;     // of their magnitudes, which bounds any partial sum
  int64_t terms_ = 1;
};

}  // namespace plumbline
