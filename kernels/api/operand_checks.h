#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/api/tensor.h"

namespace plumbline {

// What the ops' validate() functions are written with.
class OperandChecks {
 public:
  explicit OperandChecks(std::string_view op) : op_(op) {}

  void that(bool holds, const std::string& problem) const {
    if (!holds) throw std::invalid_argument(std::string(op_) + ": " + problem);
  }

  // A tensor whose shape the others are checked against.
  void leading(const std::string& name, const TensorView& tensor, int rank) const {
    that(tensor.rank == rank && is_float(tensor.dtype) &&
             std::ranges::all_of(tensor.dims(), [](int64_t size) { return size > 0; }),
         name + " is " + describe(tensor) + ", not a non-empty float tensor of " +
             std::to_string(rank) + " axes");
    like(name, tensor, tensor);
  }

  void like(const std::string& name, const TensorView& tensor, const TensorView& model) const {
    that(tensor.dtype == model.dtype && std::ranges::equal(tensor.dims(), model.dims()),
         name + " is " + describe(tensor) + ", not " + describe(model));
    that(tensor.strides[tensor.rank - 1] == 1 || tensor.width() == 1,
         "the last axis of " + name + " must have stride 1");
    that(std::ranges::none_of(tensor.strides, [](int64_t stride) { return stride < 0; }),
         name + " has a negative stride");
  }

  void shaped(const std::string& name, const TensorView& tensor, DType dtype,
              const std::vector<int64_t>& shape) const {
    like(name, tensor, TensorView::dense(nullptr, dtype, shape));
  }

  void optional(const std::string& name, const TensorView& tensor, DType dtype,
                const std::vector<int64_t>& shape) const {
    if (tensor) shaped(name, tensor, dtype, shape);
  }

 private:
  std::string_view op_;
};

}  // namespace plumbline
