#pragma once

#include <vector>

#include "harness/judge/diagnosis/diagnosis.h"
#include "harness/judge/verdict_summary.h"
#include "harness/verify/recording.h"

// The cause of a dump's wrong tensor. `verdicts` has one for each step, and the later steps that
// are wrong too must bear a cause out.
namespace plumbline {

struct SpanDiagnosis {
  Diagnosis diagnosis;
  std::string first_tensor;  // of the span
};

// For a tensor whose inputs the dump lacks: walks again from the last recorded tensors, with each
// wrong variant of each op in between.
SpanDiagnosis diagnose_span(const Dump& dump, const ReferenceWalk& walk, size_t index, size_t step,
                            const Recording& recording, const std::vector<Verdict>& verdicts);

// For one whose inputs are recorded, or are sums of what is.
Diagnosis diagnose_recorded(const Dump& dump, const ReferenceWalk& walk, size_t index, size_t step,
                            const Recording& recording, const std::vector<Verdict>& verdicts);

}  // namespace plumbline
