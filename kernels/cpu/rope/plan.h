#pragma once

#include "kernels/cpu/planning.h"

namespace plumbline::cpu {

// `direction` is -1 for the backward pass.
Plan plan_rope(const Machine& machine, std::string_view name, const RopeParams& params,
               double direction);

}  // namespace plumbline::cpu
