#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "harness/backends/registry.h"
#include "kernels/api/plumbline_plugin.h"

namespace plumbline {

// The host, the GPU that the `cuda` back end uses, or an emulated one. Throws InputError if there
// is no GPU.
std::shared_ptr<Device> open_plugin_device(bool cuda, const BackendOptions& options = {});

// Kernels of one device, each for another op. Throws InputError if they cannot form a back end.
void validate_plugin_kernels(const std::vector<PlumblineKernel>& kernels);
std::shared_ptr<Backend> make_plugin_backend(const std::string& name,
                                             const std::vector<PlumblineKernel>& kernels,
                                             const BackendOptions& options = {});

// The back ends of a C plugin, none of them registered: a
// baseline has the same names as the plugin it is compared with. Throws InputError with the cause.
std::vector<std::shared_ptr<Backend>> open_plugin(const std::filesystem::path& library,
                                                  const BackendOptions& options = {});

// Adds a plugin's back ends to the registry, and returns their names. Loading a file again changes
// nothing. Throws InputError with the cause.
std::vector<std::string> load_plugin(const std::filesystem::path& file,
                                     const BackendOptions& options = {});

// Notes the library of a .cu plugin in `options`, for processes that this one starts.
void compile_plugin(const std::filesystem::path& file, BackendOptions& options);

// What load_plugin does with a .py file. Only the Python package can set it.
using ScriptLoader =
    std::function<std::vector<std::string>(const std::filesystem::path&, const BackendOptions&)>;
void set_script_loader(ScriptLoader loader);

}  // namespace plumbline
