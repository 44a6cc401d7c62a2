#include "harness/sweep/backend_selection.h"

#include <fmt/format.h>
#include <omp.h>

#include <algorithm>

#include "harness/backends/host_limits.h"
#include "harness/backends/plugin_backend.h"
#include "harness/base/input_error.h"

namespace plumbline {
namespace {

using Backends = std::vector<std::shared_ptr<Backend>>;

auto find_named(std::vector<SelectedBackend>& selected, const std::string& name) {
  return std::ranges::find(selected, name, &SelectedBackend::name);
}

// Old and new pair up by name. A library of one back end needs no matching name: it pairs with the
// last back end that is not a peer.
void add_baseline(const std::string& path, const BackendOptions& options,
                  std::vector<SelectedBackend>& selected) {
  const Backends old = open_plugin(path, options);
  std::vector<SelectedBackend> baselines;
  for (const auto& backend : old) {
    if (find_named(selected, backend->name()) != selected.end()) {
      baselines.push_back({backend, backend->name() + "@baseline", backend->name()});
    }
  }
  const auto own = std::find_if_not(selected.rbegin(), selected.rend(),
                                    [](const SelectedBackend& s) { return s.is_peer(); });
  if (baselines.empty() && old.size() == 1 && own != selected.rend()) {
    baselines.push_back({old.front(), own->name + "@baseline", own->name});
  }
  if (baselines.empty()) {
    throw InputError(fmt::format("--baseline {}: none of its back ends is in this run", path));
  }
  selected.insert(selected.end(), baselines.begin(), baselines.end());
}

}  // namespace

std::vector<SelectedBackend> open_selection(const BackendSelection& selection) {
  if (selection.threads > 0) {
    omp_set_num_threads(static_cast<int>(selection.threads));
  } else {
    fit_threads_to_quota();
  }

  std::vector<std::pair<std::string, std::string>> wanted;  // a name, and the flag that gave it
  wanted.reserve(selection.names.size());
  for (const std::string& name : selection.names) wanted.emplace_back(name, "--backend " + name);
  if (wanted.empty()) {
    const bool emulates_ours = selection.options.emulate && selection.plugins.empty();
    wanted.emplace_back(emulates_ours               ? "cuda"
                        : selection.options.emulate ? "cpu"
                                                    : default_backend_name(),
                        "");
  }
  for (const std::string& path : selection.plugins) {
    for (const std::string& name : load_plugin(path, selection.options)) {
      if (selection.names.empty()) wanted.emplace_back(name, "--plugin " + path);
    }
  }
  std::vector<SelectedBackend> selected;
  for (const auto& [name, flag] : wanted) {
    for (const auto& backend : open_backends(name, selection.options)) {
      if (find_named(selected, backend->name()) == selected.end())
        selected.push_back({.backend = backend, .name = backend->name(), .asked_by = flag});
    }
  }
  if (!selection.baseline.empty()) add_baseline(selection.baseline, selection.options, selected);
  // To refuse it early.
  if (!selection.fallback.empty()) open_backends(selection.fallback, selection.options);
  for (SelectedBackend& backend : selected) backend.fallback = selection.fallback;
  return selected;
}

void compile_plugins(BackendSelection& selection) {
  for (const std::string& path : selection.plugins) compile_plugin(path, selection.options);
  compile_plugin(selection.baseline, selection.options);
}

std::vector<BackendListing> list_with_plugins(const std::vector<std::string>& plugins) {
  for (const std::string& path : plugins) load_plugin(path);
  return list_backends();
}

int64_t host_threads() { return omp_get_max_threads(); }

}  // namespace plumbline
