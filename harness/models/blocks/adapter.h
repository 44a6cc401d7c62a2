// A LoRA adapter as its files have it.
#pragma once

#include "harness/models/checkpoint.h"

namespace plumbline {

// What it adds to a projection of x is factor * up (down x).
struct AdapterTerm {
  TensorView down, up;  // [rank, depth] and [rows, rank]
  double factor = 1;
  std::string formula;  // of the factor
};

struct Adapter {
  std::map<std::string, AdapterTerm> terms;  // by the name of the projection's weight
  HostTensors storage;
  bool has_vision_terms = false;  // which are skipped
};

// Throws InputError if it holds anything but such terms for the model's projections.
Adapter read_adapter(const std::filesystem::path& path, const Checkpoint& model);

}  // namespace plumbline
