#pragma once

#include <optional>

#include "kernels/cpu/planning.h"

namespace plumbline::cpu {

Plan plan_gemv(const Machine& machine, const LinearParams& params);
Plan plan_gemm(const Machine& machine, const LinearParams& params);
// Nothing unless the name of oneDNN's implementation contains `implementation`.
std::optional<Plan> plan_onednn(const LinearParams& params, std::string_view implementation);

}  // namespace plumbline::cpu
