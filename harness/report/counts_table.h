#pragma once

#include <string>
#include <vector>

#include "harness/report/suite_view.h"

namespace plumbline {

// A row for each kernel of each case that the emulator counted.
Table counts_table(const SuiteView& view);
// A sentence for each line of source that wastes sectors or bank cycles.
std::vector<std::string> waste_notes(const SuiteView& view);
// Both, for kernels that belong to no case.
std::string counts_terminal(const std::vector<KernelCounts>& counts);

}  // namespace plumbline
