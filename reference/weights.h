#pragma once

#include "kernels/api/formats/weight_format.h"
#include "reference/matrix.h"

namespace plumbline::reference {

// Some rows of a matrix in any format.
Matrix load_rows(const Weight& weight, std::span<const int64_t> rows);

// The same as their terms: a value is scale * level + offset. Not for a dense weight.
struct DecodedTerms {
  Matrix levels, scales, offsets;
};
DecodedTerms load_terms(const Weight& weight, std::span<const int64_t> rows);

}  // namespace plumbline::reference
