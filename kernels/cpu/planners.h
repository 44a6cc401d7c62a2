#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "kernels/api/wide_residual.h"
#include "kernels/cpu/plan.h"
#include "kernels/cpu/simd/target.h"

namespace plumbline::cpu {

// What a plan will run on. The target must outlive the plan.
struct Machine {
  const Target* target;
  int threads;
  bool onednn;  // whether linear may go to oneDNN, which picks its own instruction set

  std::string kernel_name(std::string_view kernel, DType dtype) const;
  bool uses_pairs(DType dtype) const { return target->pairs && dtype == DType::bf16; }
  const CellFunctions& cells(DType dtype) const {
    return uses_pairs(dtype) ? target->pair_cells : target->widening(dtype);
  }
};

// Throws std::invalid_argument if the host lacks it; the fastest if the name is empty.
const Target& host_target(std::string_view name);

// Picks the kernel for a valid op.
Plan plan_on(const Machine& machine, const Op& op);

Plan plan_decode(const Machine& machine, const AttentionParams& params);
Plan plan_flash(const Machine& machine, const AttentionParams& params);
Plan plan_gemv(const Machine& machine, const LinearParams& params);
Plan plan_gemm(const Machine& machine, const LinearParams& params);
Plan plan_wide_residual(const Machine& machine, const RmsNormParams& params);
// Nothing unless the name of oneDNN's implementation contains `implementation`.
std::optional<Plan> plan_onednn(const LinearParams& params, std::string_view implementation);

// The ops that have one kernel.
Plan plan_kernel(const Machine& machine, const AttentionBackwardParams& params);
Plan plan_kernel(const Machine& machine, const RopeBackwardParams& params);
Plan plan_kernel(const Machine& machine, const RmsNormBackwardParams& params);
Plan plan_kernel(const Machine& machine, const LinearBackwardParams& params);
Plan plan_kernel(const Machine& machine, const GatedActivationBackwardParams& params);
Plan plan_kernel(const Machine& machine, const RopeParams& params);
Plan plan_kernel(const Machine& machine, const RmsNormParams& params);
Plan plan_kernel(const Machine& machine, const GatedActivationParams& params);
Plan plan_kernel(const Machine& machine, const AddParams& params);
Plan plan_kernel(const Machine& machine, const ScaleParams& params);
Plan plan_kernel(const Machine& machine, const AllReduceParams& params);
Plan plan_kernel(const Machine& machine, const CacheAppendParams& params);
Plan plan_kernel(const Machine& machine, const HadamardParams& params);
Plan plan_kernel(const Machine& machine, const EmbeddingParams& params);
Plan plan_kernel(const Machine& machine, const TopKParams& params);
Plan plan_kernel(const Machine& machine, const RouteWeightsParams& params);
Plan plan_kernel(const Machine& machine, const ExpertsParams& params);

}  // namespace plumbline::cpu
