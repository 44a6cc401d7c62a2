#include "harness/graph/node_rules.h"

#include "reference/reference.h"

namespace plumbline {
namespace {

// With what an exact forward pass would have saved.
void fill_log_sum_exp(Problem& problem) {
  AttentionParams forward = std::get<AttentionBackwardParams>(problem.op).forward();
  forward.out = problem.tensors.allocate(forward.out);
  reference::run(forward);
}

}  // namespace

const NodeRules& attention_backward_node_rules() {
  static constexpr NodeRules kRules{.saved_input = "lse", .fill_saved_input = fill_log_sum_exp};
  return kRules;
}

}  // namespace plumbline
