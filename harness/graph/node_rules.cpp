#include "harness/graph/node_rules.h"

#include <algorithm>

namespace plumbline {

const NodeRules& rules_of(const Op& op) {
  static constexpr NodeRules kOrdinary;
  const NodeRules* own = module_of(op).node_rules;
  return own != nullptr ? *own : kOrdinary;
}

Op op_that(bool NodeRules::*trait) {
  const std::vector<Op> ops = blank_ops();
  return *std::ranges::find_if(ops, [&](const Op& op) { return rules_of(op).*trait; });
}

}  // namespace plumbline
