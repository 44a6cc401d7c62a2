#pragma once

#include <vector>

#include "reference/expected.h"

namespace plumbline::reference {

// What splitting every expert's inner channels among ranks adds to the variance of their sum. Each
// rank weighs and sums its own share of the experts, with the roundings of the whole op.
class SplitExperts {
 public:
  SplitExperts(const ExpertsParams& op, const Request& request);

  // One expert: the hidden rows of its tokens, their places among the request's, and their weights.
  void add(const Matrix& hidden, const Weight& down, const TensorView& bias, const Indices& places,
           const Column& weights);
  Matrix variance() const;

 private:
  const Request& request_;
  int64_t top_k_;
  std::vector<Matrix> parts_;
  std::vector<Matrix> sizes_;  // of each part, were its terms all of one sign
  Matrix term_variance_;
};

}  // namespace plumbline::reference
