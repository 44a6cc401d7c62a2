#pragma once

#include "kernels/cuda/planning.h"

namespace plumbline::cuda {

Plan plan_rope(Runtime& runtime, const std::string& stem, const RopeParams& params, bool reversed);

}  // namespace plumbline::cuda
