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
// A choice of experts is not close to one variant and far from another.
MappedExhibit exhibit_of_choices(const WrongOutput& wrong);

}  // namespace plumbline
