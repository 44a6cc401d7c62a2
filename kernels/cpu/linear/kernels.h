#pragma once

#include <optional>

#include "kernels/cpu/planning.h"

namespace plumbline::cpu {

Plan plan_gemv(const Machine& machine, const LinearParams& params);
// It takes any format, which it decodes to fp32.
Plan plan_gemm(const Machine& machine, const LinearParams& params);
// Nothing for a format or a shape that they lack.
std::optional<Plan> plan_integer(const Machine& machine, const LinearParams& params);
std::optional<Plan> plan_fp8_gemv(const Machine& machine, const LinearParams& params);
// Nothing unless the name of oneDNN's implementation contains `implementation`.
std::optional<Plan> plan_onednn(const LinearParams& params, std::string_view implementation);

}  // namespace plumbline::cpu
