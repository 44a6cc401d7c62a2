// The arithmetic of an all-reduce: the ranks' rows are summed in fp32, in the order of the ranks.

#include "kernels/cpu/planners.h"
#include "kernels/cpu/tasks.h"
#include "kernels/cpu/tensor_access.h"

namespace plumbline::cpu {

Plan plan_kernel(const Machine& machine, const AllReduceParams& params) {
  const TensorView& out = params.out;
  const auto sum_rows = machine.target->functions(out.dtype).sum_rows;
  const bool stream = should_stream(*machine.target, {out}, out.width());
  const auto run = [=, parts = params.parts](void* /*workspace*/) {
    for_each_run(machine.threads, out.rows(), row_bytes(out),
                 [&](int64_t begin, int64_t end, int /*thread*/) {
                   for (int64_t row = begin; row < end; ++row) {
                     sum_rows(rows_along(parts, 1, address(parts, row), parts.shape[1]),
                              out.width(), address(out, row), stream);
                   }
                   if (stream) machine.target->finish_streaming();
                 });
  };
  return {
      .name = machine.kernel_name("all_reduce", out.dtype), .batch_invariant = true, .run = run};
}

}  // namespace plumbline::cpu
