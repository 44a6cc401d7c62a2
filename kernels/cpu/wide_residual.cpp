// Add and RMSNorm over rows of mixed widths. Each 16-bit row passes through an fp32 one that stays
// in the cache, and the fp32 kernels do the rest.

#include <cmath>

#include "kernels/cpu/planners.h"
#include "kernels/cpu/tasks.h"
#include "kernels/cpu/tensor_access.h"
#include "kernels/cpu/workspace.h"

namespace plumbline::cpu {
namespace {

// An add is the norm without its second half.
class WideResidual {
 public:
  WideResidual(const Machine& machine, const RmsNormParams& params)
      : p_(params),
        target_(*machine.target),
        floats_(target_.functions(DType::f32)),
        threads_(machine.threads),
        width_(params.x.width()),
        padded_width_(round_up(width_, 2 * kMaxLanes)),
        weights_(layout_.add(padded_width_)),
        scratch_(layout_.add(3 * padded_width_, threads_)) {}

  int64_t workspace_bytes() const { return layout_.bytes(); }

  void operator()(void* workspace) const {
    float* weights = weights_.in(workspace);
    if (p_.out) {
      floats_.load_norm_weights(widened(p_.weight, 0, scratch_.in(workspace)), width_,
                                p_.weight_offset, weights, padded_width_);
    }
    for_each_run(threads_, p_.x.rows(), row_bytes(p_.x),
                 [&](int64_t begin, int64_t end, int thread) {
                   for (int64_t row = begin; row < end; ++row)
                     run_row(row, weights, scratch_.in(workspace, thread));
                 });
  }

 private:
  static std::byte* bytes(float* values) { return reinterpret_cast<std::byte*>(values); }

  const std::byte* widened(const TensorView& tensor, int64_t row, float* scratch) const {
    std::byte* own = tensor.bytes_at(tensor.row_offset(row));
    if (tensor.dtype == DType::f32) return own;
    target_.widening(tensor.dtype).pack_rows({own, 0, 1}, width_, scratch, 0);
    return bytes(scratch);
  }

  void store_row(const float* values, const TensorView& tensor, int64_t row) const {
    target_.functions(tensor.dtype).narrow(values, width_, tensor.bytes_at(tensor.row_offset(row)));
  }

  void run_row(int64_t row, const float* weights, float* scratch) const {
    float* other = scratch + padded_width_;
    float* sum = other + padded_width_;
    const std::byte* h = widened(p_.x, row, scratch);
    if (p_.residual) {
      floats_.add({h, widened(p_.residual, row, other), bytes(sum), width_, false});
      store_row(sum, p_.sum, row);
      h = bytes(sum);
    }
    if (!p_.out) return;
    const double squares = floats_.normalise({.next = {h}, .weights = weights, .width = width_});
    floats_.normalise({.current = {h, nullptr, bytes(other)},
                       .scale = static_cast<float>(1 / std::sqrt(squares / width_ + p_.eps)),
                       .weights = weights,
                       .width = width_});
    store_row(other, p_.out, row);
  }

  RmsNormParams p_;
  const Target& target_;
  const DTypeFunctions& floats_;
  int threads_;
  int64_t width_;
  int64_t padded_width_;
  WorkspaceLayout layout_;
  WorkspaceLayout::Array weights_;
  WorkspaceLayout::Array scratch_;
};

}  // namespace

Plan plan_wide_residual(const Machine& machine, const RmsNormParams& params) {
  const WideResidual kernel(machine, params);
  return {.name = machine.kernel_name(wide_residual_stem(params), narrowest_dtype(params)),
          .workspace_bytes = kernel.workspace_bytes(),
          .batch_invariant = true,
          .run = kernel};
}

}  // namespace plumbline::cpu
