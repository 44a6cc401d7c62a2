#pragma once

#include <vector>

#include "harness/sweep/case_runner.h"

namespace plumbline {

// A sweep with no worker process, since a function defined in a test or a notebook exists only in
// this one. A back end that throws is `errored`; one that crashes takes the process with it.
RunResult run_in_process(const std::vector<Case>& cases,
                         const std::vector<SelectedBackend>& selected, CaseRequest request);

}  // namespace plumbline
