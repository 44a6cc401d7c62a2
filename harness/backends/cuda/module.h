#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/backends/backend.h"
#include "kernels/cuda/device/probe_args.h"
#include "kernels/cuda/plan.h"

namespace plumbline {

// What the GPU's module and the emulator's each give the loader. They are built with the program,
// so this is no stable interface.
struct CudaModule {
  // Back ends of one architecture share one device.
  std::shared_ptr<Backend> (*open)(const std::string& name, cuda::ProductPath path,
                                   std::optional<cuda::Arch> arch);
  // See run_wrapper_probe.
  std::vector<float> (*probe)(cuda::Wrapper wrapper, DType dtype);

  // The emulator's alone. Plugins run on the chip of the device that was last asked for.
  Device& (*plugin_device)(cuda::Arch arch) = nullptr;
  void* (*open_library)(const std::filesystem::path& file) = nullptr;
};

// A module's one visible symbol.
extern "C" [[gnu::visibility("default")]] const CudaModule* plumbline_cuda_module();

}  // namespace plumbline
