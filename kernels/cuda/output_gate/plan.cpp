#include "kernels/cuda/output_gate/args.h"
#include "kernels/cuda/planning.h"

namespace plumbline::cuda {

template <>
Plan plan_op(Runtime& runtime, const OutputGateParams& p, ProductPath) {
  const bool uniform = p.gate.width() == 1;
  const bool wide = all_wide({p.x, p.out, p.weight, uniform ? TensorView{} : p.gate});
  const int chunks = chunks_in(p.x.width(), p.x.dtype, wide);
  const OutputGateArgs args = {rows_of(p.x),
                               rows_of(p.gate),
                               rows_of(p.out),
                               p.weight.data,
                               as_int(p.x.rows()),
                               as_int(p.x.shape[1]),
                               chunks,
                               threads_for(chunks, 1, 32),
                               p.eps,
                               p.sigmoid,
                               uniform};
  return one_launch(
      runtime, kernel_name(p.weight ? "gated_norm" : "output_gate", p.x.dtype, wide),
      output_gate_kernel(p.x.dtype, wide),
      {ceil_div(args.rows, OutputGateArgs::kThreads / args.row_threads), OutputGateArgs::kThreads},
      args);
}

}  // namespace plumbline::cuda
