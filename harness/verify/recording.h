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
  int64_t options = 0;  // set if it lists choices, among this many

  bool has_steps_through(size_t last) const;
  // Choices must also be distinct options.
  bool is_finite(const Timeline& timeline, size_t step) const;
};

// Nothing if no step has it.
std::optional<Recording> read_recording(const Dump& dump, const Timeline& timeline,
                                        const std::string& name, int64_t features);

// What the dump has of a node's output: under the value's name, then under its alias. An output in
// the order of some choices counts only in the steps that have those too.
std::vector<Recording> read_outputs(const Dump& dump, const ReferenceWalk& walk, const Node& node);

// The recording as the input of later ops: exact, or as uncertain as its storage makes it. What is
// not finite becomes 0, invalid choices become the first options, and steps that it lacks are
// zeros, in all members, to be filled in.
Ensemble as_input(const Recording& recording, const ReferenceWalk& walk, ValueId id);

}  // namespace plumbline
