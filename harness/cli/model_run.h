#pragma once

// What the commands that run a whole model have in common.

#include "harness/cli/flags.h"
#include "harness/models/checkpoint.h"
#include "harness/ranks/reducing_backend.h"
#include "harness/sweep/backend_selection.h"
#include "harness/sweep/kernel_watch.h"

namespace plumbline {

// --lora and --control-vector.
struct AdapterFlags {
  std::vector<std::string> adapters, control_vectors;

  void add_to(CLI::App& app);
};

// The file and the scale of FILE[:SCALE].
std::pair<std::filesystem::path, double> scaled_file(const std::string& text);

// Prints a note on each surprise in the checkpoint.
Checkpoint open_model(const std::string& model, const AdapterFlags& flags = {},
                      std::optional<Modality> modality = {});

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

// Whether the work ended without a kernel's failure, which is printed. An InputError passes.
bool runs_through(const std::function<void()>& work);

// Has a worker process run the command, or runs `job` if this is that worker. Returns the exit
// code.
int in_worker(const Invocation& invocation, const BackendSelection& backends,
              double timeout_seconds, AfterLoss after_loss, const std::function<int()>& job);

// --all-reduce, --timeout and --unsplit, for a command that splits a model among mpirun's ranks.
struct RankFlags {
  std::string sum_in = "fp32";
  double timeout_seconds = 600;
  bool unsplit = false;

  void add_to(CLI::App& app);
  bool wanted() const { return !unsplit && launched_ranks() > 1; }
  ReduceIn reduce_in() const { return sum_in == "model" ? ReduceIn::model : ReduceIn::fp32; }
};

}  // namespace plumbline
