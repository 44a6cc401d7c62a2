#pragma once

// A command that runs users' kernels inside a whole model does so in a worker process, which starts
// again as the same command. Its supervisor outlives a kernel that crashes, hangs or exits.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/backends/backend.h"

namespace plumbline {

// What a command does about a kernel that took its worker down.
enum class AfterLoss : uint8_t {
  // Start again, and have that call throw in place of the kernel. So that a GPU's hang is blamed on
  // the right call, each is waited for, which suits no timing.
  replay,
  give_up,
};

struct WatchSettings {
  std::vector<std::string> command;  // of the worker
  int64_t threads = 0;
  double timeout_seconds = 0;  // for one call of a kernel
  AfterLoss after_loss = AfterLoss::replay;
  std::function<void(const std::string&)> report_loss;
};

// The exit code of the worker's job, or nothing if a kernel kept it from one. Throws InputError if
// the worker is lost outside any kernel.
std::optional<int> supervise_job(const WatchSettings& settings);

// The worker's side. `job` returns the exit code, and throws nothing.
int serve_job(const std::function<int()>& job);

// Inside serve_job, the back end as the supervisor can watch it. Elsewhere, the back end itself.
std::shared_ptr<Backend> watched(const std::shared_ptr<Backend>& backend);

}  // namespace plumbline
