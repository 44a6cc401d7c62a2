#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "harness/cases/case.h"
#include "harness/suites/suite.h"

namespace plumbline {

// Searches a name for a POSIX extended regular expression. An empty one matches every name.
using NameFilter = std::function<bool(const std::string&)>;
NameFilter name_filter(const std::string& pattern);

// What the command line changes about its suites. `sets` outrank `layers`, which outrank a suite.
struct Overrides {
  std::vector<Geometry> layers = {{}};  // one for each kind of layer that the model has
  std::vector<std::string> sets;        // each "KEY=VALUES"
  std::string filter;                   // a regular expression, searched for in each case's name
};

struct Selection {
  std::vector<Case> cases;         // resolved, each once, in the suites' order
  std::vector<std::string> notes;  // what was adjusted or left out
};

// An axis that was not set gives way to one that was: q_len to kv_len, heads to kv_heads, and the
// reverse. Combinations that still contradict each other are left out, but a value that gives no
// case at all is an InputError.
Selection select_cases(const std::vector<Suite>& suites, const Overrides& overrides);

// Cases are dealt out in turn, so that each shard gets its share of the large ones.
struct Shard {
  int64_t index = 1;  // from 1
  int64_t count = 1;

  bool holds(int64_t case_index) const { return case_index % count == index - 1; }
};

Shard parse_shard(std::string_view text);

}  // namespace plumbline
