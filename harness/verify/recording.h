#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "harness/io/dump.h"
#include "harness/verify/reference_walk.h"

namespace plumbline {

// One tensor over a timeline, as a dump or a back end has it.
struct Recording {
  std::string name;
  TensorView data;  // [rows, features]
  std::vector<bool> has_step;
  DType storage = DType::f64;  // what it was stored in, if that may have rounded it again
  HostTensors memory;
  int64_t experts = 0;  // set if it lists choices, among this many

  bool has_all_steps() const;
  // Choices must also be distinct experts.
  bool is_finite(const Timeline& timeline, size_t step) const;
};

// Nothing if no step has it.
std::optional<Recording> read_recording(const Dump& dump, const Timeline& timeline,
                                        const std::string& name, int64_t features);

// Under the value's name, then under its alias.
std::vector<Recording> read_recordings(const Dump& dump, const Timeline& timeline,
                                       const Value& value);

// The recording as the input of later ops: exact, or as uncertain as its storage makes it. What is
// not finite becomes 0, invalid choices become the first experts, and steps that it lacks are
// zeros, in all members, to be filled in.
Ensemble as_input(const Recording& recording, const ReferenceWalk& walk, ValueId id);

}  // namespace plumbline
