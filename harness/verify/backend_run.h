#pragma once

#include <stdexcept>

#include "harness/verify/node_verdict.h"
#include "harness/verify/verify.h"

namespace plumbline {

// One node of the isolated pass on a back end, from the walk's inputs rounded to the dtype.
class BackendRun {
 public:
  BackendRun(const VerifyJob& job, const ReferenceWalk& walk, const Node& node,
             const std::vector<size_t>& steps, Backend& backend);
  BackendRun(const BackendRun&) = delete;
  BackendRun& operator=(const BackendRun&) = delete;

  // Whether the walk's own node has the same values and budgets, so that one evaluation serves
  // both.
  bool shares_reference_with(const ReferenceWalk& walk) const;

  Backend& backend;
  ReferenceWalk inputs;
  BoundNode bound;
  BackendOutput output;
  std::optional<std::runtime_error> error;
  std::vector<Verdict> verdicts;  // by step, if it was judged beside the dump
};

}  // namespace plumbline
