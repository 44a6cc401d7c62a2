#pragma once

// The strict verdict on one node whose inputs are known.

#include <span>
#include <vector>

#include "harness/backends/backend.h"
#include "harness/judge/diagnosis/diagnosis.h"
#include "harness/judge/verdict.h"
#include "harness/verify/recording.h"

namespace plumbline {

// For each recording, a verdict for each step; those not in `steps`, or not recorded, are empty.
std::vector<std::vector<Verdict>> judge_node(const ReferenceWalk& walk, const BoundNode& node,
                                             Rounding rounding, const std::vector<size_t>& steps,
                                             std::span<const Recording> recordings);

// A few rows of one step, for telling roundings apart.
struct NodeProbe {
  bool passed = false;
  double distance = 0;  // the L2 norm of the error, whatever the budget
};
NodeProbe probe_node(const ReferenceWalk& walk, const BoundNode& node, Rounding rounding,
                     const reference::Indices& rows, const Recording& recording);

// `verdicts` has one for each step.
Diagnosis diagnose_node(const ReferenceWalk& walk, size_t index, Rounding rounding, size_t step,
                        const Recording& recording, const std::vector<Verdict>& verdicts,
                        const std::vector<Rewiring>& rewirings = {});

// A few of the steps after `step` that are wrong too, and can bear out its cause.
std::vector<size_t> later_wrong_steps(const std::vector<Verdict>& verdicts, size_t step);

// What a diagnosis may know of a node, and the nodes that own those tensors.
struct NodeContext {
  NodeContext(const ReferenceWalk& walk, size_t index, size_t step);

  BoundNode node;
  std::optional<BoundNode> sibling;
  std::optional<Op> variance;
  OpContext context;
};

// Runs the node on a back end, a step at a time, on the walk's inputs, which have the walk's dtype.
struct BackendOutput {
  Recording recording;
  std::vector<std::string> kernels;  // by step
  Rounding rounding = Rounding::none;
};
BackendOutput run_node(const ReferenceWalk& walk, const BoundNode& node,
                       const std::vector<size_t>& steps, Backend& backend);

// Routing in a walk. Where two experts nearly tie, rounding decides between them, and all that
// follows changes by far more than rounding. So the walk takes an engine's choices where it has
// them, and elsewhere lets its emulations choose otherwise at each near tie.
// Of a node that makes choices, with the slack widened by how far the emulations' logits stray.
reference::Expected expect_choices(const ReferenceWalk& walk, const BoundNode& node,
                                   const Piece& piece, Rounding rounding);

// Each member's choices on the piece's rows. If the walk `forces_turns`, the emulations show the
// worst that near ties can do; otherwise, somewhat more than they usually do.
std::vector<reference::Matrix> emulate_choices(const ReferenceWalk& walk, const BoundNode& node,
                                               const Piece& piece);

}  // namespace plumbline
