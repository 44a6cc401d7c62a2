#pragma once

#include <string>
#include <vector>

#include "harness/cases/workload_spec.h"

namespace plumbline {

// `sizes` are the values of the workload's numeric axes in order, but for the optional ones.
inline Case sized_case(const std::string& workload, DType dtype, const std::vector<int64_t>& sizes,
                       const std::string& variant = "plain", const std::string& input = "random") {
  Case c{"test",
         workload,
         {{"dtype", std::string(name_of(dtype))}, {"variant", variant}, {"input", input}}};
  auto size = sizes.begin();
  for (const AxisSpec& axis : workload_spec(workload).axes) {
    if (axis.choices.empty() && !axis.optional && size != sizes.end())
      c = c.with(axis.name, *size++);
  }
  return resolve(c);
}

}  // namespace plumbline
