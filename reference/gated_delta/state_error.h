#pragma once

#include "reference/expected.h"
#include "reference/gated_delta/rule.h"

namespace plumbline::reference {

// Of one token's inputs: q's and k's relative to their squares.
struct DeltaInputVariance {
  double q = 0, k = 0, decay = 0, beta = 0;
  Row v;
};

// The error that honest kernels have in one head's state, token by token.
//
// A token's write errs along its key, by a variance for each value channel. The rule then treats
// that error as it treats the state: it decays, and later writes along the same key correct it. So
// the budget does not grow with the length, unless the state really remembers. A chunked kernel
// makes a chunk's writes at once, and none corrects another. The last kWindow writes are therefore
// kept apart, and only then join a covariance over the key channels, which the rule contracts.
class StateError {
 public:
  static constexpr int64_t kWindow = 64;

  StateError(const Request& request, int64_t key_dim, int64_t value_dim);

  // `state` is as it was before the token.
  void advance(const Matrix& state, const DeltaToken& token, const DeltaInputVariance& inputs);

  // Fill in rows of `out`, whose values are there: the token's output, and all of the state.
  void of_output(const Matrix& state, const DeltaToken& token, const DeltaInputVariance& inputs,
                 Expected& out, int64_t row) const;
  void of_state(const Matrix& state, Expected& out, int64_t first_row) const;

  // As Expected::carried has it.
  int64_t carried_size();
  void save(double* to);
  void restore(const double* from);

 private:
  // Of each recent write: how much of it a vector reads, squared.
  Row overlaps(const Row& x) const;
  Row underflow_variance() const;
  // How the settled errors are shared among the value channels; 1 on average.
  Row profile() const;
  void settle_oldest();
  void contract(const Matrix& state, const DeltaToken& token);
  void for_each_part(const auto& visit);

  double operand_variance_;  // relative, of one operand of a product
  double beta_variance_, state_variance_, state_roundoff_;
  double least_variance_, least_state_variance_;  // absolute, of a rounding to a subnormal

  Matrix covariance_;      // [K, K] of the settled errors, averaged over the value channels
  Matrix channel_energy_;  // [1, V]: its trace for each of them
  Matrix drift_;           // [K, V]: how far the state moves if every decay errs the same way
  Matrix keys_;            // [K, kWindow]; the others have a row for each recent token too
  Matrix write_variance_, squared_terms_;
  Matrix fading_, log_decays_;  // [1, kWindow]: the squared decay since, and the token's own
  Matrix oldest_;               // [1, 1]: its place
};

}  // namespace plumbline::reference
