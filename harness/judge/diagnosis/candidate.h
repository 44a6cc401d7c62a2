#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "harness/judge/diagnosis/diagnosis.h"

namespace plumbline {

// Of variants that fit equally well, the one whose claim comes first here is named.
enum class Claim : uint8_t {
  exact,     // a known bug with nothing to fit
  fitted,    // a known bug with a parameter
  general,   // says little, and is true of its rivals too
  doubtful,  // a known bug that other bugs often look like
  shape,     // many parameters
};

// The order of the search, cheapest first.
enum class Round : uint8_t { exact, fitted, rippled, shapes };

// How far a variant's values are from the wrong output.
struct Misfit {
  double squares = 0;   // of the errors, in deviations of an honest result
  double elements = 0;  // as many equal ones as would make `squares` as certain
  double dependence = 1;
  int64_t parameters = 0;

  void add(const Misfit& other);
  // Whether this is closer than `other` by more than noise, or its extra parameters, can make it.
  bool beats(const Misfit& other) const;
};

// A variant of which the wrong output could be an honest result.
struct Candidate {
  Cause cause;
  Claim claim = Claim::exact;
  Round round = Round::exact;
  std::string place;  // in a span: the op's tensor
  // Set for a parameter that must have the same `value` in every wrong tensor.
  std::string_view constant;
  double value = 0;

  Misfit misfit;
  // The elements that it accounts for; 0 unless it is clearly closer than the honest op.
  int64_t support = 0;
  bool overwhelming = false;  // it leaves less than a hundredth of the error
  // It rounds to the tensor. A rival that is closer before rounding is then no better.
  bool same_bits = false;

  bool is_same(const Candidate& other) const {
    return cause.name == other.cause.name && place == other.place && constant == other.constant;
  }
};

// Either all the variants of a round, or those that would confirm another tensor's candidates.
struct Search {
  Round round = Round::exact;
  const std::vector<Candidate>* confirming = nullptr;
};

// A candidate whose name begins so is reported as undeclared rounding.
inline constexpr std::string_view kTruncated = "output truncated, not rounded to nearest";

}  // namespace plumbline
