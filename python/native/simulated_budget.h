#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "harness/judge/diagnosis/error_map.h"
#include "harness/judge/verdict.h"

namespace plumbline {

// Gathers the results of an ensemble's members, as they come, into a budget for the verdict's
// tests. All arrays are dense rows.
class SimulatedBudget {
 public:
  // A tensor to judge.
  struct Actual {
    const double* values;
    reference::Grid grid;
    // The members' errors are multiplied by this: errors grow in proportion to the roundoff.
    double scale;
  };
  struct Outcome {
    Verdict verdict;
    int64_t elements = 0;  // with a value and a finite budget
    bool blunt = false;    // zeros would pass too
  };

  SimulatedBudget(std::span<const double> value, int64_t width);

  // The first is the one that rounds as hardware does.
  void add(const double* member);
  // One that decided near ties the other way.
  void add_jumping(const double* member);

  Outcome judge(const Actual& actual) const;
  ErrorMap map_errors(const Actual& actual, int64_t sequences) const;
  void write_variance(double* variance) const;

  std::span<const double> value() const {
    return {value_.data(), static_cast<size_t>(value_.size())};
  }

 private:
  struct Row;

  void variance_of(int64_t row, double* variance) const;
  bool is_clearly_right(int64_t row, const Actual& actual, double* variance) const;
  void load(int64_t row, const Actual& actual, Row& loaded) const;
  Outcome judge_rows(const Actual& actual) const;

  int64_t width_;
  int64_t rows_;
  int64_t members_ = 0;
  // These are not cleared, but first written by the threads that go on to use them.
  Eigen::ArrayXd value_;
  Eigen::ArrayXd squares_;  // of the members' errors, summed
  Eigen::ArrayXd emulated_error_;
  std::vector<double> reach_;  // the largest error of a jumping member
  // A relative error that a row, or the tensor, has in common: the sum of the members' squares.
  std::vector<double> row_slopes_;
  double slopes_ = 0;
};

}  // namespace plumbline
