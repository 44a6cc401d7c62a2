#pragma once

#include <optional>
#include <string>

#include "harness/graph/backward.h"
#include "harness/verify/recording.h"
#include "harness/verify/verify.h"
#include "reference/expected.h"

namespace plumbline {

// Gives backward nodes their operands from a dump of one step, reading each when it is needed.
class GradientInputs {
 public:
  // Throws InputError if a target lies outside the vocabulary.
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
  std::vector<int32_t> ids_, targets_;
};

// A tensor that several ops read has a gradient that is the sum of their shares. No dump has the
// shares, so their budgets are carried to the sum, which is judged for all of them.
class GradientSum {
 public:
  GradientSum(int64_t tokens, int64_t features);
  // A gradient that the dump has.
  explicit GradientSum(const reference::Matrix& exact);

  // Some tokens of a share, which the engine may have rounded.
  void set(const reference::Expected& share, int64_t first_token);
  void add(const GradientSum& other);

  reference::Expected expected(const reference::Request& request) const;
  // The sum of the same rows of a weight's shares.
  static reference::Expected of(const std::vector<reference::Expected>& shares,
                                reference::Request request);

 private:
  reference::Matrix value_, variance_, shared_, bound_;
  reference::Matrix rounded_;  // the sum of the rounded shares
  reference::Matrix size_;     // of their magnitudes, which bounds any partial sum
  int64_t terms_ = 1;
};

}  // namespace plumbline
