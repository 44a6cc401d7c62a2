// Add, scale and the gated activations.

#include "kernels/cpu/planners.h"
#include "kernels/cpu/tasks.h"
#include "kernels/cpu/tensor_access.h"

namespace plumbline::cpu {
namespace {

Plan plan_combination(const Machine& machine, std::string_view kernel, auto combine,
                      const TensorView& a, const TensorView& b, const TensorView& out) {
  const bool stream = should_stream(*machine.target, {out}, out.width());
  const auto run = [=](void* /*workspace*/) {
    for_each_run(
        machine.threads, out.rows(), row_bytes(out),
        [&](int64_t begin, int64_t end, int /*thread*/) {
          for (int64_t row = begin; row < end; ++row) {
            combine({address(a, row), address(b, row), address(out, row), out.width(), stream});
          }
          if (stream) machine.target->finish_streaming();
        });
  };
  return {.name = machine.kernel_name(kernel, out.dtype), .batch_invariant = true, .run = run};
}

}  // namespace

Plan plan_kernel(const Machine& machine, const GatedActivationParams& params) {
  const auto& gates = machine.target->functions(params.out.dtype).gate;
  return plan_combination(machine, "gated", gates.at(static_cast<size_t>(params.activation)),
                          params.gate, params.up, params.out);
}

Plan plan_kernel(const Machine& machine, const ScaleParams& params) {
  const auto scale = [params,
                      run = machine.target->functions(params.out.dtype).scale](RowCombination row) {
    row.b = params.weight.as<std::byte>();
    run({row, params.weight.elements() == 1, params.factor, params.softcap});
  };
  return plan_combination(machine, "scale", scale, params.x, params.x, params.out);
}

Plan plan_kernel(const Machine& machine, const AddParams& params) {
  if (has_wide_residual(params)) return plan_wide_residual(machine, as_sum_alone(params));
  return plan_combination(machine, "add", machine.target->functions(params.out.dtype).add, params.a,
                          params.b, params.out);
}

}  // namespace plumbline::cpu
