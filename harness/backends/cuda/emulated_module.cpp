#include "harness/backends/cuda/emulated_device.h"
#include "harness/backends/cuda/module.h"
#include "kernels/cuda/wrapper_probes.h"

namespace plumbline {
namespace {

EmulatedDevice& emulated_device(cuda::Arch arch) {
  static EmulatedDevice ampere(cuda::small_chip(cuda::Arch::sm80));
  static EmulatedDevice hopper(cuda::small_chip(cuda::Arch::sm90a));
  return arch == cuda::Arch::sm80 ? ampere : hopper;
}

constexpr CudaModule kEmulatedModule = {
    [](const std::string& name, cuda::ProductPath path, std::optional<cuda::Arch> arch) {
      return make_cuda_backend(name, emulated_device(arch.value_or(cuda::Arch::sm90a)), path);
    },
    [](cuda::Wrapper wrapper, DType dtype) {
      return cuda::run_wrapper_probe(emulated_device(cuda::Arch::sm90a).runtime(), wrapper, dtype);
    },
    [](cuda::Arch arch) -> Device& {
      emulator::use_chip(cuda::whole_chip(arch));
      return emulated_device(arch);
    },
    emulator::open_library};

}  // namespace

const CudaModule* plumbline_cuda_module() { return &kEmulatedModule; }

}  // namespace plumbline
