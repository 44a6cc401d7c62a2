#pragma once

// What the commands that run a whole model have in common.

#include "harness/cli/command.h"
#include "harness/models/checkpoint.h"
#include "harness/sweep/backend_selection.h"
#include "harness/sweep/kernel_watch.h"

namespace plumbline {

// Prints a note on each surprise in the checkpoint.
Checkpoint open_model(const std::string& model);

// The selected back ends, each with its fallback, and watched if this is a worker.
class ModelBackends {
 public:
  explicit ModelBackends(std::vector<SelectedBackend> selected);

  const std::vector<std::shared_ptr<Backend>>& all() const { return watched_; }
  // After the run: a --backend or --plugin that had no kernel for any of the model's ops.
  std::optional<std::string> shortfall() const;

 private:
  std::vector<SelectedBackend> selected_;
  std::vector<std::shared_ptr<Backend>> watched_;
};

// Has a worker process run the command, or runs `job` if this is that worker. Returns the exit
// code.
int in_worker(const Invocation& invocation, const BackendSelection& backends,
              double timeout_seconds, AfterLoss after_loss, const std::function<int()>& job);

}  // namespace plumbline
