#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "harness/io/dump.h"

namespace plumbline {

// Where two dumps chose different experts in one `router_choices` tensor.
struct Rerouting {
  std::vector<int64_t> near_ties;  // tokens for which each dump follows its logits, if it has them
  std::vector<int64_t> faults;     // the others
};

// Looks only at the tokens of the step that are not `skipped`.
Rerouting find_rerouting(const Dump& a, const Dump& b, size_t step, const std::string& choices,
                         const std::vector<bool>& skipped);

}  // namespace plumbline
