#pragma once

// What the headers in ops/ are written with. Each has one op's parameter struct. Throughout:
// - B sequences, T new tokens, S key slots, H query heads, Hkv KV heads, D head size, N rows.
// - Float tensors share one dtype unless a comment gives another.
// - The last axis has stride 1; the others may have any stride, and nothing need be aligned.
// - Outputs do not overlap inputs.
// - An op that says kIsRecurrent takes its tokens in order, from `state` to `state_out`.
// - `tensors` and `scalars` list the fields, so that code can copy or marshal any op.
// - `validate` throws std::invalid_argument, naming the op and the operand, and reads no data.
// - In a backward op, dx is the gradient of the loss with respect to the forward tensor x, and has
//   its shape. Gradients are written, not accumulated.

#include <algorithm>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/api/tensor.h"

namespace plumbline {

enum class Role : uint8_t {
  input,
  weight,  // constant for as long as a kernel planned with it lives, so it may be repacked
  output,
};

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

  // Or the same in fp32: a 16-bit model's residual stream can leave fp16's range.
  void like_or_wide(const std::string& name, const TensorView& tensor, TensorView model) const {
    if (tensor.dtype == DType::f32 && size_of(model.dtype) == 2) model.dtype = DType::f32;
    like(name, tensor, model);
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
