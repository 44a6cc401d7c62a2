// The backward passes of RMSNorm and the gated activations.

#include <cmath>

#include "kernels/cpu/planners.h"
#include "kernels/cpu/tasks.h"
#include "kernels/cpu/tensor_access.h"
#include "kernels/cpu/workspace.h"

namespace plumbline::cpu {
namespace {

// Each run of rows has its own sums for dweight. The runs depend on the shape alone, and their sums
// are added in order, so the threads do not change the result.
class RmsNormBackward {
 public:
  RmsNormBackward(const Machine& machine, const RmsNormBackwardParams& params)
      : p_(params),
        target_(*machine.target),
        functions_(target_.functions(params.x.dtype)),
        threads_(threads_for(machine.threads, params.x.rows() * row_bytes(params.x))),
        stream_(should_stream(target_, {params.dx}, params.x.width())),
        padded_width_(round_up(params.x.width(), 2 * kMaxLanes)),
        run_(std::max(std::min<int64_t>(ceil_div(params.x.rows(), 4), 64),
                      ceil_div(params.x.rows(), kMostRuns))),
        runs_(ceil_div(params.x.rows(), run_)),
        weights_(layout_.add(padded_width_)),
        sums_(layout_.add(padded_width_, runs_)) {}

  int64_t workspace_bytes() const { return layout_.bytes(); }

  void operator()(void* workspace) const {
    float* weights = weights_.in(workspace);
    functions_.load_norm_weights(p_.weight.bytes_at(0), p_.x.width(), p_.weight_offset, weights,
                                 padded_width_);
    for_each_task(threads_, runs_, [&](int64_t run, int /*thread*/) {
      differentiate(run * run_, std::min((run + 1) * run_, p_.x.rows()), weights,
                    sums_.in(workspace, run));
    });
    float* total = sums_.in(workspace);
    for (int64_t run = 1; run < runs_; ++run) {
      const float* part = sums_.in(workspace, run);
#pragma omp simd
      for (int64_t i = 0; i < padded_width_; ++i) total[i] += part[i];
    }
    functions_.gradients.store_norm_weights(total, p_.x.width(), p_.dweight.bytes_at(0));
  }

 private:
  static constexpr int64_t kMostRuns = 256;

  void differentiate(int64_t begin, int64_t end, const float* weights, float* dweight) const {
    std::fill_n(dweight, padded_width_, 0.0F);
    NormGradientStep step = {
        .weights = weights, .dweight = dweight, .width = p_.x.width(), .stream = stream_};
    for (int64_t row = begin; row < end; ++row) {
      const auto of = [&](const TensorView& t) {
        return t ? t.bytes_at(t.row_offset(row)) : nullptr;
      };
      step.next = {of(p_.x), of(p_.dout), of(p_.dsum), of(p_.dx)};
      const NormSums sums = functions_.gradients.norm(step);
      const double factor = 1 / std::sqrt(double{sums.squares} / step.width + p_.eps);
      step.factor = static_cast<float>(factor);
      step.along = static_cast<float>(factor * factor * factor * sums.products / step.width);
      step.current = step.next;
    }
    step.next = {};
    functions_.gradients.norm(step);
    if (stream_) target_.finish_streaming();
  }

  RmsNormBackwardParams p_;
  const Target& target_;
  const DTypeFunctions& functions_;
  int threads_;
  bool stream_;
  int64_t padded_width_;
  int64_t run_;  // rows
  int64_t runs_;
  WorkspaceLayout layout_;
  WorkspaceLayout::Array weights_, sums_;
};

}  // namespace

Plan plan_kernel(const Machine& machine, const RmsNormBackwardParams& params) {
  const RmsNormBackward norm(machine, params);
  return {.name = machine.kernel_name("rmsnorm_backward", params.x.dtype),
          .workspace_bytes = norm.workspace_bytes(),
          .run = norm};
}

Plan plan_kernel(const Machine& machine, const GatedActivationBackwardParams& params) {
  const auto differentiate = machine.target->functions(params.gate.dtype)
                                 .gradients.gate.at(static_cast<size_t>(params.activation));
  const auto run = [=, p = params](void* /*workspace*/) {
    for_each_run(machine.threads, p.gate.rows(), row_bytes(p.gate),
                 [&](int64_t begin, int64_t end, int /*thread*/) {
                   for (int64_t row = begin; row < end; ++row) {
                     differentiate({address(p.gate, row), address(p.up, row), address(p.dout, row),
                                    address(p.dgate, row), address(p.dup, row), p.gate.width()});
                   }
                 });
  };
  return {.name = machine.kernel_name("gated_backward", params.gate.dtype),
          .batch_invariant = true,
          .run = run};
}

}  // namespace plumbline::cpu
