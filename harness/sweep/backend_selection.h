#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "harness/backends/registry.h"

namespace plumbline {

// What the command line says about back ends.
struct BackendSelection {
  std::vector<std::string> names;    // --backend; none means the default
  std::vector<std::string> plugins;  // --plugin
  std::string baseline;              // --baseline
  std::string fallback;              // --fallback
  BackendOptions options;
  int64_t threads = 0;  // 0 leaves OpenMP's choice
};

// What a process that has not opened a back end knows of it.
struct BackendSummary {
  std::string name;
  std::string baseline_of;
  bool peer = false;
  std::string device;
  std::string asked_by;
};

struct SelectedBackend {
  std::shared_ptr<Backend> backend;
  std::string name;         // unique in a run
  std::string baseline_of;  // for an old build: the name of the back end that it is paired with
  std::string fallback;     // for the ops of a layer that it lacks
  // A fault can fail a thousand cases, and shrinking one takes a hundred runs.
  mutable int shrinks_left = 20;
  std::string asked_by;  // "--backend NAME" or "--plugin FILE"; empty for the default

  bool is_peer() const { return !baseline_of.empty() || backend->is_peer(); }
  BackendSummary summary() const {
    return {name, baseline_of, is_peer(), backend->device().info().name, asked_by};
  }
};

// The one place where the worker and the commands open back ends. Also sets the thread count.
// Throws InputError if one is unknown or absent.
std::vector<SelectedBackend> open_selection(const BackendSelection& selection);

// So that a worker need not, each time that it starts.
void compile_plugins(BackendSelection& selection);

std::vector<BackendListing> list_with_plugins(const std::vector<std::string>& plugins);

int64_t host_threads();

}  // namespace plumbline
