#pragma once

#include <cstddef>
#include <vector>

#include "harness/judge/diagnosis/output_exhibit.h"
#include "harness/verify/recording.h"

namespace plumbline {

// A wrong tensor, and the ops between it and the last recorded ones.
struct WrongSpan {
  const Dump& dump;
  const ReferenceWalk& walk;
  size_t index;  // of the tensor's node
  const Recording& recording;
  size_t first_wrong_step;  // a variant applies from this step on
  bool only_sums = false;   // the other ops have been cleared
};

struct SpanExhibit {
  MappedExhibit mapped;  // with no exhibit if it is not finite, or too large to try variants on
  std::vector<size_t> nodes;
  bool non_finite = false;
};

SpanExhibit exhibit_of_span(const WrongSpan& wrong, size_t step);

}  // namespace plumbline
