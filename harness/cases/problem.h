#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "harness/cases/case.h"
#include "kernels/api/op.h"

namespace plumbline {

// Owns host tensors. Copies share them.
class HostTensors {
 public:
  // Dense and zeroed.
  TensorView allocate(DType dtype, const std::vector<int64_t>& shape);
  // Zeroed, with the dtype, shape and strides of `layout`.
  TensorView allocate(TensorView layout);
  void keep(std::shared_ptr<void> owner) { buffers_.push_back(std::move(owner)); }

 private:
  std::vector<std::shared_ptr<void>> buffers_;
};

// An op with its tensors in host memory.
struct Problem {
  Op op;
  HostTensors tensors;
};

// The op of a resolved single-op case, with shapes and strides but no data.
Op layout_of(const Case& c);

// The same op with inputs: full-entropy, unless the case's `input` axis names a probe.
Problem make_problem(const Case& c, uint64_t seed);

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
