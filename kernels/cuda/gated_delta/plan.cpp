#include "kernels/cuda/gated_delta/args.h"
#include "kernels/cuda/planning.h"

namespace plumbline::cuda {

namespace {

DeltaArgs delta_args(const GatedDeltaParams& p, int block_columns) {
  return {.q = rows_of(p.q),
          .k = rows_of(p.k),
          .v = rows_of(p.v),
          .out = rows_of(p.out),
          .decay = rows_of(p.decay),
          .beta = rows_of(p.beta),
          .state = rows_of(p.state),
          .state_out = rows_of(p.state_out),
          .log_rates = p.log_rates.as<float>(),
          .decay_bias = p.decay_bias.as<float>(),
          .lengths = p.lengths.as<int32_t>(),
          .tokens = as_int(p.v.shape[1]),
          .heads = as_int(p.v.shape[2]),
          .group = as_int(p.v.shape[2] / p.q.shape[2]),
          .key_dim = as_int(p.q.width()),
          .value_dim = as_int(p.v.width()),
          .scale = p.scale,
          .norm_eps = GatedDeltaParams::kNormEps,
          .normalise = p.normalise,
          .wide_decay = p.decay.dtype == DType::f32,
          .wide_beta = p.beta.dtype == DType::f32,
          .column_blocks = as_int(ceil_div(p.v.width(), block_columns)),
          .chunks = as_int(ceil_div(p.v.shape[1], DeltaChunk::kTokens))};
}

Plan plan_chunked_delta(Runtime& runtime, const GatedDeltaParams& p) {
  const DType dtype = p.q.dtype;
  const DeltaArgs args = delta_args(p, DeltaChunk::kColumns);
  const int64_t streams = p.v.shape[0] * p.v.shape[2];
  return {.name = kernel_name("delta_chunked_mma", dtype),
          .rounding = Rounding::chunk_operands | Rounding::truncating_accumulator,
          .workspace_bytes = streams * args.chunks * DeltaChunk::kRecordBytes,
          .batch_invariant = true,
          .run = [=, &runtime](std::byte* workspace) {
            DeltaArgs placed = args;
            placed.records = workspace;
            runtime.launch(solve_chunks_kernel(dtype),
                           {streams * args.chunks, 32, DeltaChunk::kSolveSharedBytes}, placed);
            runtime.launch(scan_chunks_kernel(dtype),
                           {streams * args.column_blocks, DeltaChunk::kScanThreads,
                            DeltaChunk::kStages * DeltaChunk::kStageBytes},
                           placed);
          }};
}

}  // namespace

template <>
Plan plan_op(Runtime& runtime, const GatedDeltaParams& p, ProductPath) {
  // Tensor cores would cut fp32 to TF32.
  if (p.v.shape[1] >= DeltaChunk::kTokens / 2 && size_of(p.q.dtype) == 2 &&
      p.q.width() <= DeltaChunk::kKeyDim && all_wide({p.q, p.k, p.v}))
    return plan_chunked_delta(runtime, p);
  const DeltaArgs args = delta_args(p, RecurrentDelta::kColumns);
  return one_launch(runtime, kernel_name("delta_recurrent", p.q.dtype),
                    recurrent_delta_kernel(p.q.dtype, args.key_dim),
                    {p.v.shape[0] * args.heads * args.column_blocks, RecurrentDelta::kThreads,
                     RecurrentDelta::kSharedBytes},
                    args);
}

}  // namespace plumbline::cuda
