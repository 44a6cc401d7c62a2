#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/api/dtype.h"
#include "kernels/emulator/counts.h"
#include "kernels/emulator/errors.h"

namespace plumbline {

using emulator::KernelCounts;
// Unlike any other exception from a device, these two leave it fit for the next case.
using EmulatedFault = emulator::Fault;
using NotEmulated = emulator::Refusal;

struct DeviceInfo {
  std::string name;
  int64_t memory_bytes = 0;  // what can be allocated now
  int64_t last_level_cache_bytes = 0;
  bool host_memory = false;   // the device's kernels can use any host pointer
  bool timed = true;          // false for an emulator, whose time would mean nothing
  std::string emulated_arch;  // "80" or "90a"
};

struct TimeSample {
  double seconds = 0;
  bool throttled = false;
  bool waited_for_host = false;  // the device began before all the work was queued
};

enum class Roof : uint8_t { read_bandwidth, copy_bandwidth, peak_rate };

// One way of reaching a roof. The roof is the best of a device's probes.
struct RoofProbe {
  std::string name;
  double amount = 0;          // per call: bytes (read plus written), or FLOPs
  std::function<void()> run;  // enqueues one call, always on cold memory
};

// Freed when the last copy goes. Aligned to 256 bytes at least.
using DeviceMemory = std::shared_ptr<std::byte>;

// Memory, one stream and a clock. Failures are exceptions; running out of memory is std::bad_alloc.
class Device {
 public:
  virtual ~Device() = default;

  virtual DeviceInfo info() const = 0;

  virtual DeviceMemory allocate(int64_t bytes) = 0;
  // Both are ordered with the stream, and finished with the host memory when they return.
  virtual void upload(void* device, const void* host, int64_t bytes) = 0;
  virtual void download(void* host, const void* device, int64_t bytes) = 0;

  // A device that checks accesses lets kernels touch only this part of its allocation.
  virtual void confine(const void* /*memory*/, int64_t /*bytes*/, std::string_view /*name*/) {}

  // A cudaStream_t on a GPU.
  virtual void* stream() { return nullptr; }
  // Waits for the whole device, and throws if any work on it failed.
  virtual void synchronize() {}

  // A way to enqueue again what `launches` would; on a GPU it is a CUDA graph.
  virtual std::function<void()> record(const std::function<void()>& launches) { return launches; }

  // The time that the work takes which `enqueue` puts on the stream. Calls `enqueue` once.
  virtual TimeSample time(const std::function<void()>& enqueue) = 0;
  // What an emulator has in place of a time. Calls `work` once.
  virtual std::vector<KernelCounts> count(const std::function<void()>& work) {
    work();
    return {};
  }
  // `dtype` matters to the peak rate only.
  virtual std::vector<RoofProbe> probes(Roof roof, DType dtype) = 0;

  // Named ranges for an outside profiler.
  virtual void push_range(const std::string& /*name*/) {}
  virtual void pop_range() {}
};

class ProfilerRange {
 public:
  ProfilerRange(Device& device, const std::string& name) : device_(device) {
    device.push_range(name);
  }
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;
  ~ProfilerRange() { device_.pop_range(); }

 private:
  Device& device_;
};

}  // namespace plumbline
