#include "harness/backends/host_device.h"

#include <benchmark/benchmark.h>
#include <omp.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <new>

#include "harness/backends/host_limits.h"
#include "kernels/cpu/roofs.h"

namespace plumbline {
namespace {

// Hands out windows in rotation, so that each has left the caches before its turn comes again.
class ColdMemory {
 public:
  ColdMemory()
      : window_(std::clamp<int64_t>(int64_t{32} * omp_get_max_threads(), 64, 1024) << 20),
        windows_(4 * host_device().info().last_level_cache_bytes / window_ + 2),
        memory_(host_device().allocate(windows_ * window_)) {
    // Written by the threads that will read it, so that its pages are real and spread over nodes.
    auto* words = reinterpret_cast<uint64_t*>(memory_.get());
    const int64_t count = windows_ * window_ / int64_t{sizeof(uint64_t)};
#pragma omp parallel for schedule(static, 1 << 18)
    for (int64_t i = 0; i < count; ++i) words[i] = static_cast<uint64_t>(i) * 0x9E3779B97F4A7C15U;
  }

  int64_t window_bytes() const { return window_; }
  std::byte* next_window() { return memory_.get() + turn_++ % windows_ * window_; }

 private:
  int64_t window_;
  int64_t windows_;
  DeviceMemory memory_;
  int64_t turn_ = 0;
};

}  // namespace

std::vector<RoofProbe> host_probes(Roof roof, DType dtype) {
  std::vector<RoofProbe> probes;
  if (roof == Roof::peak_rate) {
    for (const cpu::ArithmeticLoop& loop : cpu::arithmetic_loops(dtype)) {
      probes.push_back({loop.name, loop.flops, loop.run});
    }
    return probes;
  }
  static ColdMemory memory;
  for (const cpu::MemoryLoop& loop :
       roof == Roof::read_bandwidth ? cpu::read_loops() : cpu::copy_loops()) {
    probes.push_back({loop.name, static_cast<double>(memory.window_bytes()),
                      [run = loop.run] { run(memory.next_window(), memory.window_bytes()); }});
  }
  return probes;
}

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
