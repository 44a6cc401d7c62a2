#include <limits>

#include "kernels/cuda/experts/args.h"
#include "kernels/cuda/planning.h"

namespace plumbline::cuda {
namespace {

// With fewer choices for each expert, most of a tile would be padding, and few rows are read twice.
constexpr int64_t kFewestTiledChoices = 2;

ExpertArgs expert_args(const ExpertsParams& p) {
  const int features = as_int(p.x.width());
  const int inner = as_int(p.inner());
  return {.x = rows_of(p.x),
          .choices = rows_of(p.choices),
          .weights = rows_of(p.weights),
          .out = rows_of(p.out),
          .gate_up = {rows_of(p.gate_up), rows_of(p.gate_up_scales), rows_of(p.gate_up_bias),
                      2 * inner, features},
          .down = {rows_of(p.down), rows_of(p.down_scales), rows_of(p.down_bias), features, inner},
          .hidden = {nullptr, {inner}},
          .terms = {nullptr, {features}},
          .tokens = as_int(p.x.rows()),
          .experts = as_int(p.down.shape[0]),
          .top_k = as_int(p.choices.width()),
          .activation = p.activation,
          .interleaved = p.interleaved,
          .limit = p.limit > 0 ? p.limit : std::numeric_limits<float>::infinity(),
          .alpha = p.alpha,
          .up_offset = p.up_offset};
}

Plan plan_expert_rows(Runtime& runtime, const ExpertsParams& p, const std::string& stem,
                      bool wide) {
  const DType dtype = p.x.dtype;
  return {.name = kernel_name(stem + "_rows", dtype, wide),
          .rounding = Rounding::expert_hidden,
          .workspace_bytes = p.choices.elements() * p.inner() * size_of(dtype),
          .run = [=, &runtime](std::byte* workspace) {
            ExpertArgs args = expert_args(p);
            args.hidden.data = workspace;
            const auto warps = [](int64_t rows, int64_t width) {
              return Grid{rows * ceil_div(width, ExpertArgs::kWarps), ExpertArgs::kThreads};
            };
            runtime.launch(expert_hidden_kernel(dtype, wide),
                           warps(p.choices.elements(), p.inner()), args);
            runtime.launch(expert_output_kernel(dtype, wide), warps(p.x.rows(), p.x.width()), args);
          }};
}

Plan plan_expert_tiles(Runtime& runtime, const ExpertsParams& p, const std::string& stem) {
  constexpr int kThreads = ExpertArgs::kThreads;
  const DType dtype = p.x.dtype;
  const int64_t choices = p.choices.elements();
  const int64_t experts = p.down.shape[0];
  WorkspaceLayout layout;
  const int64_t hidden = layout.add(choices * p.inner() * size_of(dtype));
  const int64_t terms = layout.add(choices * p.x.width() * size_of(DType::f32));
  const int64_t sorted = layout.add(choices * size_of(DType::i32));
  const int64_t ranges = layout.add(2 * experts * size_of(DType::i32));
  const auto tiles = [&](int64_t rows) {
    return Grid{
        (choices / ExpertArgs::kTileChoices + experts) * ceil_div(rows, ExpertArgs::kTileRows),
        kThreads, ExpertArgs::kStages * ExpertArgs::kStageBytes};
  };
  const Grid first = tiles(2 * p.inner());
  const Grid second = tiles(p.x.width());
  return {.name = kernel_name(stem + "_mma", dtype),
          .rounding = Rounding::expert_hidden | gemm_rounding(dtype),
          .workspace_bytes = layout.bytes(),
          .run = [=, &runtime](std::byte* workspace) {
            ExpertArgs args = expert_args(p);
            args.hidden.data = workspace + hidden;
            args.terms.data = workspace + terms;
            args.sorted = reinterpret_cast<int32_t*>(workspace + sorted);
            args.ranges = reinterpret_cast<int32_t*>(workspace + ranges);
            runtime.launch(sort_choices_kernel(), {experts, kThreads, 2 * kThreads * sizeof(int)},
                           args);
            runtime.launch(expert_tiles_kernel(dtype, false), first, args);
            runtime.launch(expert_tiles_kernel(dtype, true), second, args);
            runtime.launch(add_terms_kernel(dtype),
                           {p.x.rows() * ceil_div(p.x.width(), kThreads), kThreads}, args);
          }};
}

}  // namespace

template <>
Plan plan_op(Runtime& runtime, const ExpertsParams& params, ProductPath) {
  const DType dtype = params.x.dtype;
  const bool wide = all_wide({params.x, params.gate_up, params.down});
  const std::string stem = params.down_scales ? "experts_mxfp4" : "experts";
  // fp16 cannot hold every MXFP4 value.
  const bool tiles_fit = dtype == DType::bf16 || (dtype == DType::f16 && !params.down_scales);
  if (wide && tiles_fit && params.choices.elements() >= kFewestTiledChoices * params.down.shape[0])
    return plan_expert_tiles(runtime, params, stem);
  return plan_expert_rows(runtime, params, stem, wide);
}

}  // namespace plumbline::cuda
