#pragma once

#include <vector>

#include "reference/expected.h"

namespace plumbline::reference {

// x weight^T over each rank's channels, which begin at `starts`.
std::vector<Matrix> rank_products(const Matrix& x, const Matrix& weight, const Indices& starts);

// What an op that is split among ranks adds to its variance: each rank's result is rounded to the
// dtype, and so may the all-reduce's running sums be.
Matrix split_variance(const std::vector<Matrix>& parts, const Request& request);

}  // namespace plumbline::reference
