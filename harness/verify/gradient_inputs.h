#pragma once

#include <optional>
#include <string>

#include "harness/graph/backward.h"
#include "harness/verify/recording.h"
#include "harness/verify/verify.h"

namespace plumbline {

// Gives backward nodes their operands from a dump of one step, reading each when it is needed.
class GradientInputs {
 public:
  GradientInputs(const VerifyJob& job, const Timeline& timeline, const BackwardGraph& backward);

  // Shapes only, in the dump's dtype.
  Op layout(const Node& node) const { return bind_padded(node, {}); }

  struct Bound {
    Problem problem;      // its outputs have a shape but no data
    std::string lacking;  // why the dump cannot give the inputs; empty if it can
  };
  // The inputs as the dump stores them or, for a kernel, rounded to its dtype.
  Bound bind_node(const Node& node, bool rounded) const;

  // A recorded activation or gradient as [rows, features]. Nothing if the dump lacks it, or if it
  // is not finite or stored too coarsely to say what the engine had; `why` then says so.
  std::optional<Recording> exact_value(ValueId id, std::string& why) const;

 private:
  TensorView shape_of(ValueId id) const;
  std::optional<Recording> rebuilt_sum(ValueId id, std::string& why) const;
  Op bind_padded(const Node& node, const std::map<ValueId, TensorView>& views) const;

  const VerifyJob& job_;
  const Timeline& timeline_;
  const BackwardGraph& backward_;
  DType dtype_;
};

}  // namespace plumbline
