#pragma once

#include <string>
#include <string_view>

#include "kernels/api/rounding.h"

namespace plumbline {

// "eager", "fused", "none" or the names of kRoundingPoints, joined by '+', ',' or spaces. Throws
// InputError.
Rounding parse_rounding(std::string_view text);

// The way back, at its shortest: "fused+tf32".
std::string rounding_text(Rounding points);

}  // namespace plumbline
