#pragma once

#include <unistd.h>

#include <stdexcept>

#include "harness/backends/cuda/cuda_backend.h"
#include "kernels/emulator/emulated_runtime.h"

namespace plumbline {

// For correctness only: it has no clock and no roofs.
class EmulatedDevice final : public CudaDevice {
 public:
  explicit EmulatedDevice(const cuda::Chip& chip,
                          std::optional<cuda::emulator::Schedule> schedule = {})
      : runtime_(chip, schedule) {}

  cuda::emulator::EmulatedRuntime& runtime() override { return runtime_; }

  DeviceInfo info() const override {
    const cuda::Chip chip = runtime_.chip();
    return {.name = chip.arch == cuda::Arch::sm80 ? "emulated sm_80" : "emulated sm_90a",
            // The rest is for the host's own copies.
            .memory_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 4,
            .last_level_cache_bytes = chip.l2_bytes,
            .timed = false};
  }
  TimeSample time(const std::function<void()>& /*enqueue*/) override {
    throw std::logic_error("an emulator's time would say nothing about a GPU's");
  }
  std::vector<RoofProbe> probes(Roof /*roof*/, DType /*dtype*/) override { return {}; }

 private:
  cuda::emulator::EmulatedRuntime runtime_;
};

}  // namespace plumbline
