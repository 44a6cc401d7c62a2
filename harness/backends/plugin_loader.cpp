#include <dlfcn.h>
#include <fmt/format.h>

#include <map>
#include <span>
#include <utility>

#include "harness/backends/cuda_compiler.h"
#include "harness/backends/cuda_loader.h"
#include "harness/backends/plugin_backend.h"
#include "harness/backends/registry.h"
#include "harness/base/input_error.h"

namespace plumbline {
namespace {

using KernelsByBackend = std::map<std::string, std::vector<PlumblineKernel>>;

ScriptLoader& script_loader() {
  static ScriptLoader loader = [](const auto&, const auto&) -> std::vector<std::string> {
    throw InputError("a Python plugin needs `python -m plumbline` in place of `bench`");
  };
  return loader;
}

std::filesystem::path library_of(const std::filesystem::path& file, const BackendOptions& options) {
  if (file.extension() != ".cu") return file;
  if (options.compiled.contains(file)) return options.compiled.at(file);
  return compile_cuda(file, options.emulate ? plugin_arch(options.cuda_arch) : gpu_arch());
}

// The library is never closed: threads that it started may still be running its code.
KernelsByBackend read_plugin(const std::filesystem::path& file, const BackendOptions& options) {
  const std::filesystem::path library = library_of(file, options);
  void* handle = options.emulate ? open_emulated_library(library, options.cuda_arch)
                                 : dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) throw InputError(fmt::format("cannot load it: {}", dlerror()));
  const auto entry =
      reinterpret_cast<decltype(&plumbline_plugin)>(dlsym(handle, "plumbline_plugin"));
  if (entry == nullptr) throw InputError("it does not export plumbline_plugin()");
  const PlumblinePlugin* plugin = entry();
  if (plugin != nullptr && plugin->version != PLUMBLINE_PLUGIN_VERSION) {
    throw InputError(fmt::format("it has plugin version {}; this Plumbline loads version {}",
                                 plugin->version, PLUMBLINE_PLUGIN_VERSION));
  }
  if (plugin == nullptr || plugin->kernel_count < 1 || plugin->kernels == nullptr) {
    throw InputError("it has no kernels");
  }
  KernelsByBackend backends;
  for (const PlumblineKernel& kernel : std::span(plugin->kernels, plugin->kernel_count)) {
    if (kernel.backend == nullptr || *kernel.backend == '\0') {
      throw InputError("one of its kernels names no back end");
    }
    backends[kernel.backend].push_back(kernel);
  }
  for (const auto& [name, kernels] : backends) validate_plugin_kernels(kernels);
  return backends;
}

// Calls use() with the file's canonical path, since dlopen would look for a bare name in the
// system's folders, and puts the file's name before the message of any fault.
auto with_plugin_file(const std::filesystem::path& file, const auto& use) {
  try {
    std::error_code error;
    const std::filesystem::path path = canonical(file, error);
    if (error) throw InputError(error.message());
    if (!is_regular_file(path)) throw InputError("not a regular file");
    return use(path);
  } catch (const InputError& error) {
    throw InputError(fmt::format("plugin {}: {}", file.string(), error.what()));
  }
}

std::vector<std::string> register_plugin(const std::filesystem::path& library,
                                         const BackendOptions& options) {
  std::vector<std::string> names;
  for (const auto& backend : read_plugin(library, options)) {
    register_backend({backend.first, "from " + library.string()}, [backend, options] {
      return make_plugin_backend(backend.first, backend.second, options);
    });
    names.push_back(backend.first);
  }
  return names;
}

}  // namespace

std::vector<std::shared_ptr<Backend>> open_plugin(const std::filesystem::path& library,
                                                  const BackendOptions& options) {
  return with_plugin_file(library, [&](const std::filesystem::path& path) {
    if (path.extension() == ".py") throw InputError("only a shared library can be a baseline");
    std::vector<std::shared_ptr<Backend>> backends;
    for (const auto& [name, kernels] : read_plugin(path, options)) {
      backends.push_back(make_plugin_backend(name, kernels, options));
    }
    return backends;
  });
}

std::vector<std::string> load_plugin(const std::filesystem::path& file,
                                     const BackendOptions& options) {
  static std::map<std::filesystem::path, std::vector<std::string>> loaded;
  return with_plugin_file(file, [&](const std::filesystem::path& path) {
    if (!loaded.contains(path)) {
      loaded[path] = file.extension() == ".py" ? script_loader()(path, options)
                                               : register_plugin(path, options);
    }
    return loaded.at(path);
  });
}

void compile_plugin(const std::filesystem::path& file, BackendOptions& options) {
  if (file.extension() != ".cu") return;
  with_plugin_file(file, [&](const std::filesystem::path& path) {
    options.compiled.emplace(path, library_of(path, options));
  });
}

void set_script_loader(ScriptLoader loader) { script_loader() = std::move(loader); }

}  // namespace plumbline
