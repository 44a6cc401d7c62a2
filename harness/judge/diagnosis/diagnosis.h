#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "harness/judge/diagnosis/error_map.h"

namespace plumbline {

struct Cause {
  std::string name;    // such as "sum_cut_short"
  std::string detail;  // such as "a sum without the last 3 of its 64 terms"
};

inline constexpr std::string_view kRoundedMore = "rounded more than declared";

struct Diagnosis {
  std::vector<Cause> causes;  // empty unless the evidence singles one out
  std::vector<Cause> rivals;  // fit as well, and are not claimed
  // If no cause fits but the error is of rounding's kind: the declarations that would each explain
  // it.
  std::vector<std::string> undeclared_rounding;
  bool too_few_elements = false;  // something fits, but might by accident
  std::string advice;             // what to record next
  std::string pattern;
  ErrorPicture picture;

  std::vector<std::string> cause_names() const;
  // "matches the right output times 2 [output_factor]"
  std::string summary() const;
};

}  // namespace plumbline
