#pragma once

#include <vector>

#include "harness/verify/recording.h"

// Routing in a walk. Where two experts nearly tie, rounding decides between them, and all that
// follows changes by far more than rounding. So the walk takes an engine's choices where it has
// them, and elsewhere lets its emulations choose otherwise at each near tie.
namespace plumbline {

// Of a node that makes choices, with the slack widened by how far the emulations' logits stray.
reference::Expected expect_choices(const ReferenceWalk& walk, const BoundNode& node,
                                   const Piece& piece, Rounding rounding);

// Each member's choices on the piece's rows. If the walk `forces_turns`, the emulations show the
// worst that near ties can do; otherwise, somewhat more than they usually do.
std::vector<reference::Matrix> emulate_choices(const ReferenceWalk& walk, const BoundNode& node,
                                               const Piece& piece);

}  // namespace plumbline
