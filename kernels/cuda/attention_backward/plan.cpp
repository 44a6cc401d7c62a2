#include "kernels/cuda/attention/plan.h"

#include "kernels/cuda/attention_backward/args.h"

namespace plumbline::cuda {
namespace {

bool suits_flash_backward(const AttentionBackwardParams& p, const Chip& chip) {
  const int head_dim = as_int(p.q.width());
  return size_of(p.q.dtype) == 2 && head_dim <= kWidestTile &&
         all_wide({p.q, p.k, p.v, p.dout, p.dq, p.dk, p.dv}) &&
         backward_mma_kernel(p.q.dtype, head_dim, true).shared_bytes <= chip.shared_bytes;
}

}  // namespace

template <>
Plan plan_op(Runtime& runtime, const AttentionBackwardParams& params, ProductPath) {
  using Args = AttentionBackwardArgs;
  const DType dtype = params.q.dtype;
  const Args shapes = {.attention = attention_args(params.forward()),
                       .dout = rows_of(params.dout),
                       .dq = rows_of(params.dq),
                       .dk = rows_of(params.dk),
                       .dv = rows_of(params.dv),
                       .padded_tokens = as_int(round_up(params.q.shape[1], Args::kTokenStep))};
  const int head_dim = shapes.attention.head_dim;
  const int64_t queries = params.q.shape[0] * params.q.shape[2] * shapes.padded_tokens;
  const bool flash = suits_flash_backward(params, runtime.chip());
  const bool hopper = runtime.chip().arch == Arch::sm90a && head_dim <= kWidestHopperTile;
  const auto launch = [=, &runtime](Args args, bool by_keys) {
    const TensorView& own = by_keys ? params.k : params.q;
    const TiledKernel<Args> kernel =
        flash
            ? (hopper ? backward_wgmma_kernel : backward_mma_kernel)(dtype, head_dim, by_keys)
            : TiledKernel<Args>{plain_backward_kernel(dtype),
                                Args::kPlainThreads,
                                as_int(2 * (Args::kPlainThreads + head_dim) * size_of(DType::f32)),
                                1,
                                1,
                                head_dim};
    args.by_keys = by_keys;
    runtime.launch(kernel.entry,
                   {own.shape[0] * own.shape[2] * ceil_div(own.shape[1], kernel.rows) *
                        ceil_div(head_dim, kernel.channels),
                    kernel.threads, kernel.shared_bytes},
                   args);
  };
  return {.name = kernel_name(!flash   ? "plain_backward"
                              : hopper ? "flash_backward_wgmma"
                                       : "flash_backward_mma",
                              dtype),
          .rounding =
              flash ? Rounding::probabilities | Rounding::truncating_accumulator : Rounding::none,
          .workspace_bytes = 2 * queries * size_of(DType::f32),
          .batch_invariant = true,
          .run = [=, &runtime](std::byte* workspace) {
            Args args = shapes;
            args.statistics = reinterpret_cast<float*>(workspace);
            runtime.launch(query_statistics_kernel(dtype),
                           {queries * 32 / Args::kStatisticsThreads, Args::kStatisticsThreads},
                           args);
            launch(args, true);
            launch(args, false);
          }};
}

}  // namespace plumbline::cuda
