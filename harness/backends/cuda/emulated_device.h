#pragma once

#include <unistd.h>

#include <stdexcept>

#include "harness/backends/cuda/cuda_backend.h"
#include "harness/backends/cuda/emulated_runtime.h"
#include "kernels/emulator/cudart/stand_in.h"
#include "kernels/emulator/machine/global_memory.h"

namespace plumbline {

// For correctness only: it has no clock and no roofs.
class EmulatedDevice final : public CudaDevice {
 public:
  explicit EmulatedDevice(const cuda::Chip& chip, std::optional<emulator::Schedule> schedule = {})
      : runtime_(chip, schedule) {}

  cuda::EmulatedRuntime& runtime() override { return runtime_; }

  DeviceInfo info() const override {
    const cuda::Chip chip = runtime_.chip();
    return {.name = cuda::whole_chip(chip.arch).name,
            // The rest is for the host's own copies.
            .memory_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 4,
            .last_level_cache_bytes = chip.l2_bytes,
            .timed = false,
            .emulated_arch = chip.arch == cuda::Arch::sm80 ? "80" : "90a"};
  }
  void confine(const void* memory, int64_t bytes, std::string_view name) override {
    emulator::confine(memory, bytes, std::string(name));
  }
  void synchronize() override { emulator::rethrow_failure(); }
  emulator::Counts count(const std::function<void()>& work) override {
    return emulator::count_launches(work);
  }
  TimeSample time(const std::function<void()>& /*enqueue*/) override {
    throw std::logic_error("an emulator's time would say nothing about a GPU's");
  }
  std::vector<RoofProbe> probes(Roof /*roof*/, DType /*dtype*/) override { return {}; }

 private:
  cuda::EmulatedRuntime runtime_;
};

}  // namespace plumbline
