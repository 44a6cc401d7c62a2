#include "harness/backends/cuda_loader.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <filesystem>

#include "harness/backends/module_path.h"
#include "harness/base/input_error.h"

namespace plumbline {
namespace {

std::filesystem::path cuda_module_path(bool emulated) {
  return module_path(emulated ? "cuda-emulated.so" : "cuda.so");
}

void* open_driver() { return dlopen("libcuda.so.1", RTLD_NOW); }

// The driver's own C functions need no toolkit.
template <class... Args>
int call_driver(const char* name, Args... args) {
  return reinterpret_cast<int (*)(Args...)>(dlsym(open_driver(), name))(args...);
}

std::optional<std::string> driver_absence() {
  if (open_driver() == nullptr) return fmt::format("no NVIDIA driver is installed ({})", dlerror());
  if (const int status = call_driver("cuInit", 0U); status != 0) {
    const char* text = nullptr;
    call_driver("cuGetErrorString", status, &text);
    return fmt::format("the NVIDIA driver says: {} (error {})", text != nullptr ? text : "failed",
                       status);
  }
  return std::nullopt;
}

std::optional<cuda::Arch> parse_cuda_arch(const std::string& arch) {
  if (arch.empty()) return std::nullopt;
  if (arch == "80") return cuda::Arch::sm80;
  if (arch == "90a") return cuda::Arch::sm90a;
  throw InputError(unknown_name("CUDA architecture", arch, {"80", "90a"}));
}

cuda::Arch arch_for_plugins(const std::string& arch) {
  return parse_cuda_arch(plugin_arch(arch)).value();
}

}  // namespace

std::function<void()> before_gpu_module = [] {};

std::string gpu_arch() {
  constexpr int kMajor = 75, kMinor = 76;
  if (driver_absence()) return "80";
  int major = 0, minor = 0;
  call_driver("cuDeviceGetAttribute", &major, kMajor, 0);
  call_driver("cuDeviceGetAttribute", &minor, kMinor, 0);
  return fmt::format("{}{}{}", major, minor, major == 9 ? "a" : "");
}

std::optional<std::string> gpu_absence() {
  if (auto reason = driver_absence()) return reason;
  if (std::filesystem::exists(cuda_module_path(false))) return std::nullopt;
  return fmt::format("Plumbline was built without the CUDA Toolkit ({} is missing)",
                     cuda_module_path(false).string());
}

const CudaModule& cuda_module(bool emulated) {
  if (const auto reason = emulated ? std::nullopt : gpu_absence()) {
    throw InputError(fmt::format(
        "no GPU can be used: {}. --emulate and the -emulated back ends need none", *reason));
  }
  if (!std::filesystem::exists(cuda_module_path(emulated))) {
    throw InputError("Plumbline was built without nvcc, which scripts/setup fetches");
  }
  if (!emulated) before_gpu_module();
  void* library = dlopen(cuda_module_path(emulated).c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library == nullptr ? nullptr : dlsym(library, "plumbline_cuda_module");
  if (entry == nullptr) throw InputError(fmt::format("cannot load CUDA back ends: {}", dlerror()));
  return *reinterpret_cast<decltype(&plumbline_cuda_module)>(entry)();
}

Device& emulated_plugin_device(const std::string& arch) {
  return cuda_module(true).plugin_device(arch_for_plugins(arch));
}

void* open_emulated_library(const std::filesystem::path& library, const std::string& arch) {
  emulated_plugin_device(arch);  // a library may ask about the chip as it loads
  try {
    return cuda_module(true).open_library(library);
  } catch (const NotEmulated& refusal) {
    throw InputError(refusal.what());
  }
}

std::vector<std::shared_ptr<Backend>> open_cuda_backends(const std::string& name,
                                                         const std::string& arch) {
  using cuda::ProductPath;
  const std::optional<cuda::Arch> chosen = parse_cuda_arch(arch);
  const CudaModule& module = cuda_module(name.ends_with("-emulated"));
  ProductPath path = name.starts_with("cublaslt") ? ProductPath::cublaslt : ProductPath::fused;
  if (name.starts_with("cublaslt-expanded")) path = ProductPath::cublaslt_expanded;
  try {
    // Only the fused kernels differ between the architectures.
    if (name != "cuda-emulated" || chosen) return {module.open(name, path, chosen)};
    return {module.open(name + "@sm80", path, cuda::Arch::sm80),
            module.open(name + "@sm90a", path, cuda::Arch::sm90a)};
  } catch (const std::exception& error) {
    throw InputError(fmt::format("cannot open the back end {}: {}", name, error.what()));
  }
}

}  // namespace plumbline
