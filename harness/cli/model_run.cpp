#include "harness/cli/model_run.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>

#include "harness/backends/fallback_backend.h"
#include "harness/graph/node_rules.h"
#include "harness/models/graph_edits.h"
#include "harness/report/text.h"
#include "harness/sweep/worker.h"

namespace plumbline {

void AdapterFlags::add_to(CLI::App& app) {
  app.add_option("--lora", adapters, "A PEFT folder or a GGUF, run unmerged; repeat it for several")
      ->type_name("PATH[:SCALE]")
      ->allow_extra_args(false);
  app.add_option("--control-vector", control_vectors,
                 "A GGUF of directions for the layers' outputs; several add up")
      ->type_name("FILE[:SCALE]")
      ->allow_extra_args(false);
}

std::pair<std::filesystem::path, double> scaled_file(const std::string& text) {
  const size_t colon = text.rfind(':');
  if (std::error_code ignored; colon == std::string::npos || std::filesystem::exists(text, ignored))
    return {text, 1};
  double scale = 0;
  if (!CLI::detail::lexical_cast(text.substr(colon + 1), scale) || !(std::abs(scale) <= 1e6))
    throw InputError(text +
                     ": no such file, and what follows the colon is no scale from -1e6 to 1e6");
  return {text.substr(0, colon), scale};
}

Checkpoint open_model(const std::string& model, const AdapterFlags& flags,
                      std::optional<Modality> modality) {
  Checkpoint checkpoint = open_checkpoint(model, modality);
  for (const std::string& note : checkpoint.notes) print_note(fmt::format("{}: {}", model, note));
  if (!checkpoint.unused.empty()) {
    print_note(fmt::format("{}: its config has no use for {}: {}", model,
                           counted(std::ssize(checkpoint.unused), "stored tensor"),
                           name_list(checkpoint.unused)));
  }
  if (flags.adapters.size() + flags.control_vectors.size() == 0) return checkpoint;
  if (!checkpoint.config->is_decoder())
    throw InputError("--lora and --control-vector need a decoder that runs alone");
  for (const std::string& text : flags.adapters) {
    const auto [path, scale] = scaled_file(text);
    add_adapter(checkpoint, path, scale);
  }
  std::vector<std::pair<std::filesystem::path, double>> vectors;
  std::ranges::transform(flags.control_vectors, std::back_inserter(vectors), scaled_file);
  if (!vectors.empty()) add_control_vectors(checkpoint, vectors);
  return checkpoint;
}

ModelBackends::ModelBackends(std::vector<SelectedBackend> selected)
    : selected_(std::move(selected)) {
  for (SelectedBackend& one : selected_) {
    one.backend = with_fallback(one.backend, one.fallback);
    watched_.push_back(watched(one.backend));
  }
}

std::optional<std::string> ModelBackends::shortfall() const {
  for (const SelectedBackend& one : selected_) {
    const auto ran_for_it = [&](const SelectedBackend& other) {
      return other.asked_by == one.asked_by && !only_fell_back(*other.backend);
    };
    if (!one.is_peer() && std::ranges::none_of(selected_, ran_for_it))
      return one.asked_by + " has no kernel for any op of this model, so only its fallback ran";
  }
  return std::nullopt;
}

bool runs_through(const std::function<void()>& work) {
  try {
    work();
    return true;
  } catch (const InputError&) {
    throw;
  } catch (const std::runtime_error& error) {
    print_note(error.what());
    return false;
  }
}

int in_worker(const Invocation& invocation, const BackendSelection& backends,
              double timeout_seconds, AfterLoss after_loss, const std::function<int()>& job) {
  if (invocation.is_worker) return job();
  std::vector<std::string> command = invocation.self_command;
  command.emplace_back(kWorkerArgument);
  command.insert(command.end(), invocation.args.begin(), invocation.args.end());
  return supervise_job({command, backends.threads, timeout_seconds, after_loss, print_note})
      .value_or(kExitFailed);
}

void RankFlags::add_to(CLI::App& app) {
  const std::string group = "Under mpirun, which splits the model among its ranks";
  std::string flag = "--" + std::string(name_of(op_that(&NodeRules::communicates)));
  std::ranges::replace(flag, '_', '-');
  app.add_option(flag, sum_in,
                 "Sum the ranks' parts in fp32, or in the model's dtype with MPI's or NCCL's own")
      ->capture_default_str()
      ->check(CLI::IsMember({"fp32", "model"}))
      ->group(group);
  add_timeout_flag(app, timeout_seconds);
  app.add_flag("--unsplit", unsplit, "Run the whole model in each process, on its own")
      ->group(group);
}

}  // namespace plumbline
