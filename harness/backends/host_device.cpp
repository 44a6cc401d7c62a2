#include "harness/backends/host_device.h"

#include <benchmark/benchmark.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <limits>
#include <new>

#include "harness/backends/host_limits.h"
#include "harness/backends/host_probes.h"

namespace plumbline {
namespace {

int64_t available_host_bytes() {
  const int64_t available = std::atoll(proc_field("/proc/meminfo", "MemAvailable").c_str()) * 1024;
  static const ControlGroups kGroups;
  return std::min(available, kGroups.free_bytes().value_or(available));
}

// All instances together: each thread's data may stay in its own.
int64_t host_cache_bytes() {
  const benchmark::CPUInfo& cpu = benchmark::CPUInfo::Get();
  int64_t bytes = 8 << 20;  // some hosts list no caches
  for (const auto& cache : cpu.caches) {
    bytes = std::max(
        bytes, int64_t{cache.size} * std::max(1, cpu.num_cpus / std::max(1, cache.num_sharing)));
  }
  return bytes;
}

class HostDevice : public Device {
 public:
  DeviceInfo info() const override {
    static const std::string kName = proc_field("/proc/cpuinfo", "model name");
    return {.name = kName.empty() ? "CPU" : kName,
            .memory_bytes = available_host_bytes(),
            .last_level_cache_bytes = host_cache_bytes(),
            .host_memory = true};
  }

  DeviceMemory allocate(int64_t bytes) override {
    constexpr int64_t kHugePage = 2 << 20;
    void* memory = nullptr;
    if (posix_memalign(&memory, bytes >= kHugePage ? kHugePage : 256,
                       std::max<int64_t>(bytes, 1)) != 0) {
      throw std::bad_alloc();
    }
    // Advice only: streaming kernels lose bandwidth to TLB misses on small pages.
    if (bytes >= kHugePage) {
      madvise(memory, bytes, MADV_HUGEPAGE);
      // Memory that the heap hands out again keeps its small pages unless they are dropped.
      madvise(memory, bytes / kHugePage * kHugePage, MADV_DONTNEED);
    }
    return {static_cast<std::byte*>(memory), std::free};
  }

  void upload(void* device, const void* host, int64_t bytes) override {
    std::memcpy(device, host, bytes);
  }
  void download(void* host, const void* device, int64_t bytes) override {
    std::memcpy(host, device, bytes);
  }

  TimeSample time(const std::function<void()>& enqueue) override {
    const auto start = std::chrono::steady_clock::now();
    enqueue();
    return {std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count()};
  }

  std::vector<RoofProbe> probes(Roof roof, DType dtype) override {
    return host_probes(roof, dtype);
  }
};

}  // namespace

std::string proc_field(const char* path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    const size_t value = line.find_first_not_of(" \t", line.find(':') + 1);
    if (line.starts_with(key) && value != std::string::npos) return line.substr(value);
  }
  return {};
}

Device& host_device() {
  static HostDevice device;
  return device;
}

}  // namespace plumbline
