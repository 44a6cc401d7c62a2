#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "harness/cases/problem.h"
#include "harness/trial/trial.h"

namespace plumbline {

std::unique_ptr<Workload> make_op_workload(const Case& c, uint64_t seed);

// Runs the back end once on an op that it does not refuse, and judges the run.
Finding check_problem(Backend& backend, const Problem& problem);

// Why a case that needs this much would not fit now, if it would not.
std::optional<std::string> memory_refusal(Device& device, double device_bytes, double host_bytes);

}  // namespace plumbline
