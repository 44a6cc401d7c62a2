#pragma once

#include <cstdint>
#include <vector>

#include "kernels/api/op.h"

namespace plumbline::reference {

// One expert's matrix, [rows, depth]: where it lies or, if it has scales, decoded into `decoded`.
TensorView expert_matrix(const TensorView& matrices, const TensorView& scales, int64_t expert,
                         std::vector<float>& decoded);

}  // namespace plumbline::reference
