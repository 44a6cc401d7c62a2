#pragma once

#include <cstdint>
#include <vector>

#include "harness/judge/verdict_summary.h"
#include "reference/expected.h"

namespace plumbline {

// The error of one element as a share of its budget, on the scale of Verdict::error_over_budget.
double element_over_budget(const reference::Expected& expected, int64_t row, int64_t channel,
                           double actual);

// Applies the element, RMS and bias tests of docs/verdict.md to one tensor, a token at a time.
class Judge {
 public:
  // The token at `index` of `expected`, whose rows `actual` matches. `repeats` is how many of the
  // tensor's tokens may be copies of this one, and so repeat its errors.
  void add(const reference::Expected& expected, const reference::Matrix& actual, int64_t index,
           int64_t token, double repeats = 1);
  // Takes in what another judged of the same tensor's later tokens.
  void add(const Judge& other);
  Verdict verdict() const;

 private:
  // The sums that the RMS and bias tests need, over a row, a head or the tensor.
  struct Sums {
    double count = 0;
    double squares = 0;     // of error / deviation
    double dependence = 1;  // how many elements may move together
    double bias = 0;        // this and the rest are weighted by Expected::weight
    // The last rounding's, once errors that point one way have moved the values down, or up. Where
    // many lie beside a tie, a small move turns them all.
    double lowered_bias = 0;
    double raised_bias = 0;
    double emulated_bias = 0;
    double bias_bound = 0;
    double bias_variance = 0;

    void add(const Sums& other);
    void test(const char* scope, Verdict& verdict) const;
  };

  // Writes each element's share of its budget.
  static Sums sums_of(const reference::Expected& expected, int64_t row, const double* actual,
                      double* shares);
  Sums add_row(const reference::Expected& expected, const reference::Matrix& actual, int64_t row,
               int64_t token);

  std::vector<Sums> heads_;
  Verdict verdict_;
  double worst_element_ = -1;
};

// All of `expected`, which was computed for `tokens`.
Verdict judge(const reference::Expected& expected, const reference::Matrix& actual,
              const reference::Indices& tokens);

// The first place at which a token's choices name no option, or one named before; -1 if none does.
int64_t first_invalid_choice(const reference::Row& choices, int64_t options);

// One token's choices, in any order. They are wrong if invalid, or if they pass over an option that
// beats a chosen one by more than the two scores' slack.
Verdict judge_choices(const reference::Expected& expected, int64_t row,
                      const reference::Row& choices, int64_t token);

}  // namespace plumbline
