#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "harness/backends/built_in.h"
#include "kernels/cpu/planning.h"
#include "tests/kernels/cpu/targets.h"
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

using Shapes = std::vector<std::vector<int64_t>>;

// Each shape in each variant and dtype, with the workload's probes taking turns as the input.
void expect_right(Backend& backend, const std::vector<DType>& dtypes, const std::string& workload,
                  const Shapes& shapes, const std::vector<std::string>& variants);

}  // namespace plumbline::cpu
