#pragma once

// What the -inl.h files need. They are included inside a namespace, where they cannot ask for it.

#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>
#include <type_traits>
#include <utility>

#include "kernels/cpu/simd/target.h"
