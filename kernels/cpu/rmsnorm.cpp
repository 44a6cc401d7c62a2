// RMSNorm. With a residual it normalises the fp32 sum, not the rounded one that it stores.

#include <cmath>

#include "kernels/cpu/planners.h"
#include "kernels/cpu/tasks.h"
#include "kernels/cpu/tensor_access.h"
#include "kernels/cpu/workspace.h"

namespace plumbline::cpu {
namespace {

class RmsNorm {
 public:
  RmsNorm(const Machine& machine, const RmsNormParams& params)
      : p_(params),
        target_(*machine.target),
        functions_(target_.functions(params.x.dtype)),
        threads_(machine.threads),
        stream_(should_stream(target_, {params.out, params.sum}, params.x.width())),
        padded_width_(round_up(params.x.width(), 2 * kMaxLanes)),
        weights_(layout_.add(padded_width_)) {}

  int64_t workspace_bytes() const { return layout_.bytes(); }

  void operator()(void* workspace) const {
    float* weights = weights_.in(workspace);
    functions_.load_norm_weights(p_.weight.bytes_at(0), p_.x.width(), p_.weight_offset, weights,
                                 padded_width_);
    for_each_run(
        threads_, p_.x.rows(), row_bytes(p_.x),
        [&](int64_t begin, int64_t end, int /*thread*/) { normalise(begin, end, weights); });
  }

 private:
  static std::byte* row_of(const TensorView& t, int64_t row) {
    return t ? t.bytes_at(t.row_offset(row)) : nullptr;
  }

  void normalise(int64_t begin, int64_t end, const float* weights) const {
    NormStep step = {.weights = weights, .width = p_.x.width(), .stream = stream_};
    for (int64_t row = begin; row < end; ++row) {
      step.next = {row_of(p_.x, row), row_of(p_.residual, row), row_of(p_.sum, row)};
      const double squares = functions_.normalise(step);
      step.scale = static_cast<float>(1 / std::sqrt(squares / step.width + p_.eps));
      step.current = {step.next.x, step.next.residual, row_of(p_.out, row)};
    }
    step.next = {};
    functions_.normalise(step);
    if (stream_) target_.finish_streaming();
  }

  RmsNormParams p_;
  const Target& target_;
  const DTypeFunctions& functions_;
  int threads_;
  bool stream_;
  int64_t padded_width_;
  WorkspaceLayout layout_;
  WorkspaceLayout::Array weights_;
};

}  // namespace

Plan plan_kernel(const Machine& machine, const RmsNormParams& params) {
  if (has_wide_residual(params)) return plan_wide_residual(machine, params);
  const RmsNorm norm(machine, params);
  return {.name = machine.kernel_name(params.residual ? "add_rmsnorm" : "rmsnorm", params.x.dtype),
          .workspace_bytes = norm.workspace_bytes(),
          .batch_invariant = true,
          .run = norm};
}

}  // namespace plumbline::cpu
