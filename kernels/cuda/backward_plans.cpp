#include <bit>

#include "kernels/cuda/device/backward_args.h"
#include "kernels/cuda/planning.h"

namespace plumbline::cuda {
namespace {

int gradient_chunks(const TensorView& rows, bool wide) {
  return as_int(wide ? rows.width() * size_of(rows.dtype) / 16 : rows.width());
}

void sum_columns(Runtime& runtime, const TensorView& from, const TensorView& out) {
  runtime.launch(
      column_sum_kernel(out.dtype),
      {ceil_div(out.width(), 32), ColumnSumArgs::kThreads, ColumnSumArgs::kSharedBytes},
      {rows_of(from), from.dtype != out.dtype, out.data, as_int(from.rows()), as_int(out.width())});
}

bool suits_flash_backward(const AttentionBackwardParams& p, const Chip& chip) {
  const int head_dim = as_int(p.q.width());
  return size_of(p.q.dtype) == 2 && (head_dim == 64 || head_dim == 128) &&
         all_wide({p.q, p.k, p.v, p.dout, p.dq, p.dk, p.dv}) &&
         flash_backward_kernel(p.q.dtype, head_dim, true).shared_bytes <= chip.shared_bytes;
}

}  // namespace

Plan plan_op(Runtime& runtime, const AttentionBackwardParams& params) {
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
  const auto launch = [=, &runtime](Args args, bool by_keys) {
    const TensorView& own = by_keys ? params.k : params.q;
    const TiledKernel<Args> kernel =
        flash ? flash_backward_kernel(dtype, head_dim, by_keys)
              : TiledKernel<Args>{
                    plain_backward_kernel(dtype), Args::kPlainThreads,
                    as_int(2 * (Args::kPlainThreads + head_dim) * size_of(DType::f32)), 1};
    args.by_keys = by_keys;
    runtime.launch(kernel.entry,
                   {own.shape[0] * own.shape[2] * ceil_div(own.shape[1], kernel.rows),
                    kernel.threads, kernel.shared_bytes},
                   args);
  };
  return {.name = kernel_name(flash ? "flash_backward_mma" : "plain_backward", dtype),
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

Plan plan_op(Runtime& runtime, const RmsNormBackwardParams& params) {
  using Args = RmsNormBackwardArgs;
  constexpr int kResidentThreads = 1024;  // on a multiprocessor
  const DType dtype = params.x.dtype;
  const bool wide = all_wide({params.x, params.dout, params.dsum, params.dx, params.weight});
  const int chunks = gradient_chunks(params.x, wide);
  const int threads = as_int(std::clamp<uint64_t>(
      std::bit_ceil<uint64_t>(ceil_div(chunks, Args::kHeldChunks)), 32, Args::kMaxThreads));
  const int64_t blocks = std::min<int64_t>(
      params.x.rows(), runtime.chip().multiprocessors * (kResidentThreads / threads));
  return {
      .name = kernel_name("rmsnorm_backward", dtype, wide),
      .workspace_bytes = blocks * params.x.width() * size_of(DType::f32),
      .run = [=, &runtime](std::byte* workspace) {
        runtime.launch(rmsnorm_backward_kernel(dtype, wide), {blocks, threads, Args::kSharedBytes},
                       {.x = rows_of(params.x),
                        .dout = rows_of(params.dout),
                        .dsum = rows_of(params.dsum),
                        .dx = rows_of(params.dx),
                        .weight = params.weight.data,
                        .partials = reinterpret_cast<float*>(workspace),
                        .rows = as_int(params.x.rows()),
                        .heads = params.x.rank == 3 ? as_int(params.x.shape[1]) : 1,
                        .chunks = chunks,
                        .eps = params.eps,
                        .weight_offset = params.weight_offset});
        sum_columns(runtime, TensorView::dense(workspace, DType::f32, {blocks, params.x.width()}),
                    params.dweight);
      }};
}

// Seen column-major, dx^T = weight^T dout^T and dweight^T = x^T dout.
Plan plan_op(Runtime& runtime, const LinearBackwardParams& params) {
  const auto matrix = [](const TensorView& view) { return gemm_matrix(view.split(0, 1)); };
  const auto to_input = runtime.plan_gemm(
      {.a = matrix(params.weight), .b = matrix(params.dout), .d = matrix(params.dx)});
  const auto to_weight = runtime.plan_gemm({.a = matrix(params.x),
                                            .b = matrix(params.dout),
                                            .d = matrix(params.dweight),
                                            .transpose_b = true});
  return {
      .name = kernel_name("cublaslt_linear_backward", params.x.dtype),
      .rounding = gemm_rounding(params.x.dtype),
      .workspace_bytes = std::max(to_input->workspace_bytes(), to_weight->workspace_bytes()),
      .run = [=, &runtime](std::byte* workspace) {
        to_input->run({params.weight.data, params.dout.data, params.dx.data, nullptr, workspace});
        to_weight->run({params.x.data, params.dout.data, params.dweight.data, nullptr, workspace});
        if (params.dbias) sum_columns(runtime, params.dout, params.dbias);
      }};
}

Plan plan_op(Runtime& runtime, const GatedActivationBackwardParams& params) {
  using Args = GatedBackwardArgs;
  const DType dtype = params.gate.dtype;
  const bool wide = all_wide({params.gate, params.up, params.dout, params.dgate, params.dup});
  const int chunks = gradient_chunks(params.gate, wide);
  const Args args = {rows_of(params.gate),
                     rows_of(params.up),
                     rows_of(params.dout),
                     rows_of(params.dgate),
                     rows_of(params.dup),
                     chunks,
                     as_int(ceil_div(chunks, Args::kThreads)),
                     params.activation};
  const Grid grid = {params.gate.rows() * args.blocks_per_row, Args::kThreads};
  return {.name = kernel_name("gated_backward", dtype, wide),
          .batch_invariant = true,
          .run = [=, &runtime](std::byte*) {
            runtime.launch(gated_backward_kernel(dtype, wide), grid, args);
          }};
}

}  // namespace plumbline::cuda
