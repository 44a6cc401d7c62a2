#pragma once

#include <memory>

#include "harness/judge/diagnosis/diagnose.h"

namespace plumbline {

// Where the output is wrong, and what tries variants on it.
struct MappedExhibit {
  ErrorMap map;
  std::unique_ptr<Exhibit> exhibit;
};

MappedExhibit exhibit_of_values(const WrongOutput& wrong);

}  // namespace plumbline
