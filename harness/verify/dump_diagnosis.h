#pragma once

#include <vector>

#include "harness/verify/span_exhibit.h"
#include "harness/verify/verify.h"

// The cause of a dump's wrong tensor. `verdicts` has one for each step, and the later steps that
// are wrong too must bear a cause out.
namespace plumbline {

// For a tensor whose inputs the dump lacks: walks again from the last recorded tensors, with each
// wrong variant of each op in between.
void diagnose_span(const WrongSpan& wrong, const std::vector<Verdict>& verdicts, FirstWrong& first);

// For one whose inputs are recorded, or are sums of what is.
Diagnosis diagnose_recorded(WrongSpan wrong, const std::vector<Verdict>& verdicts);

}  // namespace plumbline
