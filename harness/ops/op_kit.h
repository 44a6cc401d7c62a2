#pragma once

// What an op's module is written with.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <numbers>
#include <numeric>
#include <set>
#include <utility>

#include "harness/base/input_error.h"
#include "harness/cases/op_cases.h"
#include "harness/cases/op_module.h"
#include "harness/graph/node_rules.h"
#include "harness/judge/diagnosis/variants.h"
#include "harness/trial/selftest/specimen.h"
#include "reference/reference.h"
#include "reference/storage.h"
