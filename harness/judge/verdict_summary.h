#pragma once

#include <cstdint>
#include <string>

namespace plumbline {

struct WorstElement {
  int64_t token = 0;
  int64_t head = 0;
  int64_t channel = 0;
  double actual = 0;
  double expected = 0;
  double allowed = 0;  // the largest error that rounding explains there
};

struct Verdict {
  // Up to 1: the largest share of an allowance used, not counting the output's own rounding.
  // Above 1: how many times the limit the error is.
  double error_over_budget = 0;
  std::string test;  // the one that gave that figure, such as "bias of a row"
  WorstElement worst;
  int64_t elements = 0;
  int64_t non_finite = 0;

  bool passed() const { return error_over_budget <= 1; }
};

// "error is 41 times its budget (element); worst at token 3, ..."
std::string describe(const Verdict& verdict);

}  // namespace plumbline
