#pragma once

#include <cmath>

namespace plumbline {

// For printing: x86 makes NaNs with the sign bit set, which would show as "-nan".
inline double without_nan_sign(double value) { return std::isnan(value) ? NAN : value; }

}  // namespace plumbline
