#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "harness/backends/cpu_backend.h"
#include "kernels/cpu/planners.h"
#include "tests/cpu/targets.h"
#include "tests/sized_case.h"

namespace plumbline::cpu {

// A test that runs once per target.
class EachTarget : public testing::TestWithParam<size_t> {
 protected:
  const Target& target() const { return tested_targets()[GetParam()]; }
  Machine machine(int threads = 2) const { return {&target(), threads, false}; }
  std::shared_ptr<Backend> backend() const {
    return cpu_backend_with([machine = machine()](const Op& op) { return plan_on(machine, op); });
  }
  // A target with pairs differs from its sibling in bf16 alone.
  std::vector<DType> dtypes() const {
    if (target().pairs) return {DType::bf16};
    return {kComputeDTypes.begin(), kComputeDTypes.end()};
  }
};

}  // namespace plumbline::cpu
