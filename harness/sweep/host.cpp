#include <fmt/format.h>
#include <sys/utsname.h>

#include <array>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <random>
#include <thread>

#include "harness/backends/host_device.h"
#include "harness/sweep/machine.h"

namespace plumbline {

const char* source_commit();  // written by cmake/SourceCommit.cmake

namespace {

// Arm's kernels give a part number and no name.
std::string cpu_name(const std::string& architecture) {
  std::ifstream cpuinfo("/proc/cpuinfo");
  for (std::string line; std::getline(cpuinfo, line);) {
    std::string value(trimmed(std::string_view(line).substr(line.find(':') + 1)));
    if (line.starts_with("model name")) return value;
    if (line.starts_with("CPU part")) return fmt::format("{} part {}", architecture, value);
  }
  return architecture;
}

std::string utc_now() {
  const std::time_t now = std::time(nullptr);
  std::tm fields{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&now, &fields));
  return text.data();
}

}  // namespace

RunContext describe_host() {
  utsname system{};
  uname(&system);
  std::random_device entropy;
#ifdef __clang__
  const std::string compiler = "clang " __clang_version__;
#else
  const std::string compiler = "gcc " __VERSION__;
#endif
  return {.run_id = fmt::format("{:08x}{:08x}", entropy(), entropy()),
          .date = utc_now(),
          .host_name = system.nodename,
          .cpu = cpu_name(system.machine),
          .num_cpus = std::thread::hardware_concurrency(),
          .compiler = compiler,
          .version = plumbline_release(),
          .commit = source_commit()};
}

std::string plumbline_release() { return PLUMBLINE_VERSION; }

// getrusage would count the parent's memory too, from before the exec.
int64_t peak_resident_bytes() {
  return std::atoll(proc_field("/proc/self/status", "VmHWM").c_str()) * 1024;
}

double seconds_waited_for_a_core() {
  double total = 0;
  std::error_code ignored;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task", ignored)) {
    double running_ns = 0;
    double waiting_ns = 0;
    std::ifstream(task.path() / "schedstat") >> running_ns >> waiting_ns;
    total += waiting_ns * 1e-9;
  }
  return total;
}

}  // namespace plumbline
