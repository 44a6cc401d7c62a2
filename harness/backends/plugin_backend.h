#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "harness/backends/backend.h"
#include "kernels/api/plumbline_plugin.h"

namespace plumbline {

// The host, or the GPU that the `cuda` back end uses. Throws InputError if there is no GPU.
std::shared_ptr<Device> open_plugin_device(bool cuda);

// Kernels of one device, each for another op. Throws InputError if they cannot form a back end.
void validate_plugin_kernels(const std::vector<PlumblineKernel>& kernels);
std::shared_ptr<Backend> make_plugin_backend(const std::string& name,
                                             const std::vector<PlumblineKernel>& kernels);

// The back ends of a C plugin, each with `suffix` after its name, and none of them registered: a
// baseline has the same names as the plugin it is compared with. Throws InputError with the cause.
std::vector<std::shared_ptr<Backend>> open_plugin(const std::filesystem::path& library,
                                                  const std::string& suffix = "");

// Adds a plugin's back ends to the registry, and returns their names. Loading a file again changes
// nothing. Throws InputError with the cause.
std::vector<std::string> load_plugin(const std::filesystem::path& file);

// What load_plugin does with a .py file. Only the Python package can set it.
using ScriptLoader = std::function<std::vector<std::string>(const std::filesystem::path&)>;
void set_script_loader(ScriptLoader loader);

}  // namespace plumbline
