// ptx-check: runs each PTX wrapper on the GPU and on the emulator, and compares the results.
// Exits 0 if they agree, 1 if not, and 2 without a GPU.

#include <fmt/format.h>

#include <cstdio>

#include "harness/backends/cuda_loader.h"
#include "harness/base/input_error.h"
#include "kernels/cuda/wrapper_probes.h"

namespace plumbline {
namespace {

bool wrappers_agree() {
  const CudaModule& gpu = cuda_module(false);
  const CudaModule& emulator = cuda_module(true);
  bool agree = true;
  for (const cuda::WrapperProbe& probe : cuda::kWrapperProbes) {
    for (const DType dtype : {DType::f16, DType::bf16}) {
      // Flushed first, so that a hang names its wrapper.
      fmt::print("{:<16}{:<6}", probe.name, name_of(dtype));
      std::fflush(stdout);
      const std::vector<float> real = gpu.probe(probe.wrapper, dtype);
      if (real.empty()) {
        fmt::print("not on this GPU\n");
        continue;
      }
      const auto difference = probe.difference(real, emulator.probe(probe.wrapper, dtype));
      fmt::print("{}\n", difference.value_or("same"));
      agree = agree && !difference;
    }
  }
  return agree;
}

}  // namespace
}  // namespace plumbline

int main() {
  try {
    return plumbline::wrappers_agree() ? 0 : 1;
  } catch (const std::exception& error) {
    fmt::print(stderr, "ptx-check: {}\n", error.what());
    return dynamic_cast<const plumbline::InputError*>(&error) != nullptr ? 2 : 1;
  }
}
