#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "harness/cases/problem.h"

namespace plumbline {

// Copies a float tensor to one of the same layout, with its signs and last two bits drawn anew.
// That is as fast as a copy, keeps the size of each value, and leaves no earlier result right.
void vary(const TensorView& from, const TensorView& to, uint64_t seed);

// Endless variations of a case's inputs, one at a time.
class FreshValues {
 public:
  // `base` must outlive this.
  FreshValues(const Case& c, const Op& base);

  const std::vector<std::string_view>& varied() const { return varied_; }
  // Valid until the next call.
  const Op& draw(uint64_t seed);

 private:
  Op base_;
  Problem drawn_;
  std::vector<std::string_view> varied_;
};

}  // namespace plumbline
