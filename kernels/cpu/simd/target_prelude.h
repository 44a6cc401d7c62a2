#pragma once

// What the -inl.h files need. They are included inside a namespace, where they cannot ask for it.

#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>
#include <type_traits>
#include <utility>

#include "generated/folder_types.h"
#include "kernels/api/op.h"
#include "kernels/cpu/tensor_access.h"
