#pragma once

#include <optional>

#include "harness/verify/audit.h"
#include "reference/matrix.h"

namespace plumbline {

// A node's weight as plain rows: decoded, with its channels in order and its op's offset added. A
// stack's matrices lie end to end, and a vector is a column.
class AuditedWeight {
 public:
  AuditedWeight(const Checkpoint& checkpoint, const Node& node, const Binding& input);

  const std::string& name() const { return value_.name; }
  int64_t rows() const { return matrices_ * weight_.rows; }
  int64_t width() const { return weight_.depth; }
  reference::Matrix load(const reference::Indices& rows) const;

  // For each row: how far it is from `source`'s, over what rounding that to this format explains.
  reference::Column over_budget(const reference::Matrix& own,
                                const reference::Matrix& source) const;

 private:
  const Value& value_;
  HostTensors storage_;
  Weight weight_;
  int64_t matrices_ = 1;
  reference::Indices channels_;
  double offset_ = 0;
};

// Whether the operand is a weight, and not one of the other parts of a quantised one.
bool is_whole_weight(const Graph& graph, const Node& node, const Binding& input);

// Nothing if they agree, in the rows that both have.
std::optional<AuditFinding> compare_weights(const AuditedWeight& own, const AuditedWeight& source,
                                            const Checkpoint& source_model);

}  // namespace plumbline
