#pragma once

// What the modules of the recurrent ops share.

#include "harness/ops/op_kit.h"

namespace plumbline {

// Gives the op the states and the lengths that the case's variants ask for.
void add_carried_operands(const Case& c, auto& op) {
  TensorView state = op.state_layout();
  if (c.has_variant("strided")) {
    const DType dtype = state.dtype;
    state = case_tensor(c, {state.dims().begin(), state.dims().end()});
    state.dtype = dtype;
  }
  op.state_out = state;
  if (!c.has_variant("first_step")) op.state = state;
  if (c.has_variant("ragged"))
    op.lengths = TensorView::dense(nullptr, DType::i32, {state.shape[0]});
}

// Part of the tokens, all of them, one, and none.
inline void fill_ragged_lengths(const TensorView& lengths, int64_t tokens) {
  const std::array each = {tokens * 2 / 3, tokens, int64_t{1}, int64_t{0}};
  for (int64_t b = 0; b < lengths.elements(); ++b)
    reference::store(lengths, b, static_cast<double>(each[b % each.size()]));
}

inline void try_state_causes(Suspect& suspect) {
  if (operand(suspect.op, "lengths"))
    suspect.consider("padding_ignored", "the tokens past each length taken in",
                     without({"lengths"}));
  const TensorView& state = operand(suspect.op, "state");
  if (!state) return;
  suspect.consider("state_lost", "a step that starts from an empty state", without({"state"}));
  if (state.shape[0] == 1) return;
  suspect.consider("wrong_input", "every sequence starting from the first one's state",
                   [](Edit& edit) { operand(edit.op, "state").strides[0] = 0; });
}

}  // namespace plumbline
