#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "kernels/api/dtype.h"

namespace plumbline {

using AxisValue = std::variant<int64_t, std::string>;

std::string to_string(const AxisValue& value);

// One point of a sweep: a workload with a value for each of its axes.
struct Case {
  std::string suite;
  std::string workload;  // the name of a WorkloadSpec
  std::vector<std::pair<std::string, AxisValue>> params;

  bool has(std::string_view axis) const;
  int64_t number(std::string_view axis) const;
  const std::string& text(std::string_view axis) const;
  DType dtype() const;
  // Whether this is one of the names that the `variant` axis joins with +.
  bool has_variant(std::string_view variant) const;
  // A copy with one axis replaced or added.
  Case with(std::string_view axis, AxisValue value) const;

  // "gqa_decode/dtype:bf16/batch:1/...", as Google Benchmark spells arguments.
  std::string name() const;

  bool operator==(const Case&) const = default;
};

struct AxisSpec {
  std::string name;
  std::string help;
  AxisValue fallback;                // for a suite that leaves the axis out
  std::vector<std::string> choices;  // of a text axis; empty for a number
  int64_t min = 1;
  int64_t max = 1;
  // Left out of a resolved case while it has the fallback, so that an axis added to a released
  // workload renames none of the cases in stored results. Case's getters still answer for it.
  bool optional = false;
  // A wrong case with less than `cramped` shows too little of its cause, and is tried with `roomy`.
  int64_t cramped = 0;
  int64_t roomy = 0;
};

// Puts the axes in the workload's order and fills in those left out. Throws InputError for an
// unknown axis, a value out of range, or values that contradict each other. Allocates no tensor.
Case resolve(const Case& partial);

}  // namespace plumbline
