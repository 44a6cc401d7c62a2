#pragma once

#include <vector>

#include "kernels/cpu/simd/target.h"

namespace plumbline::cpu {

// Every target that the host can run, and software models of the AVX-512 and AMX ones.
const std::vector<Target>& tested_targets();

}  // namespace plumbline::cpu
