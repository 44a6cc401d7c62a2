#pragma once

#include <functional>
#include <optional>
#include <span>

#include "harness/verify/recording.h"
#include "harness/verify/span_judge.h"

namespace plumbline {

// One step of a node's output, and its judge.
struct JudgedSpan {
  size_t node = 0;
  size_t step = 0;
  SpanJudge* judge = nullptr;
};

// What the engine had in a node's output, in those steps where it is known.
using KnownOutput = std::function<std::optional<Recording>(size_t node)>;

// Gives the judges whose verdicts are close more emulations, until none is in doubt. Each round
// walks again from the last known tensors, over the rows that the doubtful ones depend on. Each of
// the nodes must lead to the last one. `model` gives the graph and the settings.
void confirm_spans(const ReferenceWalk& model, const KnownOutput& known,
                   std::span<const JudgedSpan> spans);

// If the span chooses experts that are not known, gives its judge the whole runs that it wants.
void judge_routed_span(const ReferenceWalk& model, const KnownOutput& known,
                       const JudgedSpan& span);

}  // namespace plumbline
