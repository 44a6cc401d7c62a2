#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "harness/cases/workload_spec.h"

namespace plumbline {

inline constexpr std::array<std::string_view, 5> kRuleNames = {
    "plumbline", "allclose", "assert_close", "NMSE", "twice naive"};
using RuleCounts = std::array<int64_t, kRuleNames.size()>;

// One kernel in one dtype. For a bug the unit is a seed, over all its cases; for an honest kernel,
// one case of one seed.
struct SpecimenScore {
  std::string op;
  std::string name;
  DType dtype = DType::f32;
  bool honest = false;
  int64_t trials = 0;
  int64_t unchanged = 0;  // seeds on which the bug changed no bit, which `trials` leaves out
  RuleCounts rejected{};
  RuleCounts rejected_on_random{};  // with no probe input
  double worst_over_budget = 0;     // of an honest kernel
  std::string false_alarm;          // one of them, if there was any

  // Of a bug: its wrong cases that were diagnosed, and what was claimed for them.
  int64_t diagnosed = 0;
  int64_t true_causes = 0;
  std::vector<std::string> false_causes;
};

struct SelftestResult {
  uint64_t first_seed = 0;
  int64_t seeds = 0;
  std::vector<SpecimenScore> scores;

  // No miss, no false alarm and no false cause, by Plumbline's rule.
  bool passed() const;
};

struct SpecimenSet;

// The edge cases of `bench check` that these plain kernels get through quickly.
std::vector<Case> selftest_cases(const WorkloadSpec& spec, const SpecimenSet& set, DType dtype);

// Diagnoses each bug on its first wrong case and on one that the seed picks, or on `every_case`.
// With `op`, only that op's kernels run; throws InputError if it has none.
SelftestResult run_selftest(
    uint64_t first_seed, int64_t seeds, bool every_case, const std::string& op,
    const std::function<void(int64_t done, int64_t total, const std::string& label)>& progress);

}  // namespace plumbline
