#pragma once

#include <cstdint>
#include <memory>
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

}  // namespace plumbline
