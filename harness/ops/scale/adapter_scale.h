#pragma once

#include <string>

namespace plumbline {

// The origin of the node that scales a LoRA adapter's term.
struct AdapterScale {
  std::string adapter;
  std::string formula;  // "alpha 16 over rank 8"
};

}  // namespace plumbline
