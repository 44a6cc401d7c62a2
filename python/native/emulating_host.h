#pragma once

#include <stdexcept>

#include "harness/backends/host_device.h"
#include "kernels/emulator/launch.h"

namespace plumbline {

// The host's memory, for Python code whose launches run on the emulator.
class EmulatingHost final : public Device {
 public:
  explicit EmulatingHost(std::string arch) : arch_(std::move(arch)) {}

  DeviceInfo info() const override {
    DeviceInfo info = host_device().info();
    info.name = (arch_ == "80" ? emulator::kA100 : emulator::kH100).name;
    info.timed = false;
    info.emulated_arch = arch_;
    return info;
  }
  DeviceMemory allocate(int64_t bytes) override { return host_device().allocate(bytes); }
  void upload(void* device, const void* host, int64_t bytes) override {
    host_device().upload(device, host, bytes);
  }
  void download(void* host, const void* device, int64_t bytes) override {
    host_device().download(host, device, bytes);
  }
  TimeSample time(const std::function<void()>& /*enqueue*/) override {
    throw std::logic_error("an emulator's time would say nothing about a GPU's");
  }
  emulator::Counts count(const std::function<void()>& work) override {
    return emulator::count_launches(work);
  }
  std::vector<RoofProbe> probes(Roof /*roof*/, DType /*dtype*/) override { return {}; }

 private:
  std::string arch_;
};

}  // namespace plumbline
