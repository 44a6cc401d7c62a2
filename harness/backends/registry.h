#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "harness/backends/backend.h"

namespace plumbline {

struct BackendOptions {
  std::string cuda_arch;  // "80" or "90a" picks the emulated kernels; empty means both
  bool emulate = false;   // whatever is written for a GPU runs on the emulator
  std::map<std::string, std::string> compiled;  // for a .cu plugin, its library if that is built
};

struct BackendListing {
  std::string name;
  std::string summary;
};

// Loads nothing, so a listed back end may still turn out to be absent.
std::vector<BackendListing> list_backends();

// For plugins and Python. Throws InputError if the name is taken.
void register_backend(const BackendListing& listing,
                      const std::function<std::shared_ptr<Backend>()>& open);

// "cuda" where a GPU answers, else "cpu".
std::string default_backend_name();

// Usually one back end; an emulated name gives one per architecture. Throws InputError with the
// cause if the name is unknown or the back end is absent.
std::vector<std::shared_ptr<Backend>> open_backends(const std::string& name,
                                                    const BackendOptions& options = {});

}  // namespace plumbline
