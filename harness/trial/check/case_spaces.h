#pragma once

#include <string_view>

namespace plumbline {

// What the cases of one group are generated from.
struct CaseSpace {
  const char* workload;
  // "batch=2,3 heads/kv_heads=6/2,4/4": each word is an axis, or axes that go together, and its
  // values. With the first of each, every variant of the op makes a difference.
  const char* sizes;
  // Rows as in edge_tables.cpp, too big to repeat for every pair of values.
  const char* large = "";
  // Variants of which a case has one at most.
  const char* alternatives = "";
  // "softcap=sharp": variants that random values leave idle, each with a probe that works it.
  const char* probes = "";
};

// Null for a group that has only its table.
const CaseSpace* case_space(std::string_view group);

}  // namespace plumbline
