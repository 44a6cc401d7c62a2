#pragma once

#include "harness/judge/oracle.h"

namespace plumbline {

// Runs the oracle's problem and judges it. If it passes, tests what must hold between runs: the
// same bits again, a prefill done in chunks and one decode step, and one sequence alone.
Finding check_with_properties(Backend& backend, Oracle& oracle, Effort effort);

}  // namespace plumbline
