#include "kernels/cuda/causal_conv/args.h"
#include "kernels/cuda/planning.h"

namespace plumbline::cuda {

template <>
Plan plan_op(Runtime& runtime, const CausalConvParams& p, ProductPath) {
  static_assert(ConvArgs::kMaxTaps == CausalConvParams::kMaxTaps);
  const int64_t runs = ceil_div(p.x.shape[1], ConvArgs::kRunTokens);
  return launch_by_chunks(runtime, "causal_conv", conv_kernel, p.x.slice(1, 0, runs),
                          all_wide({p.x, p.out, p.bias, p.state, p.state_out}),
                          {rows_of(p.x),
                           rows_of(p.weight),
                           rows_of(p.state),
                           rows_of(p.state_out),
                           rows_of(p.out),
                           p.bias.data,
                           p.lengths.as<int32_t>(),
                           {},
                           as_int(p.x.shape[1]),
                           as_int(runs),
                           as_int(p.taps()),
                           p.silu});
}

}  // namespace plumbline::cuda
