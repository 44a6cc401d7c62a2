#include "harness/backends/host_limits.h"

#include <omp.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>

namespace plumbline {
namespace {

bool lists(const std::string& commas, const std::string& item) {
  return (',' + commas + ',').find(',' + item + ',') != std::string::npos;
}

// Each line is "ID:CONTROLLERS:PATH", and version 2 names no controller.
std::optional<std::filesystem::path> own_group(const std::filesystem::path& proc,
                                               const std::string& controller) {
  std::ifstream file(proc / "cgroup");
  for (std::string id, controllers, path; std::getline(file, id, ':') &&
                                          std::getline(file, controllers, ':') &&
                                          std::getline(file, path);) {
    if (lists(controllers, controller)) return path;
  }
  return std::nullopt;
}

// No limit reads "max" or -1.
std::optional<int64_t> limit_in(const std::filesystem::path& file) {
  int64_t value = 0;
  return std::ifstream(file) >> value && value > 0 ? std::optional(value) : std::nullopt;
}

int64_t anonymous_bytes(const std::filesystem::path& group) {
  std::ifstream file(group / "memory.stat");
  int64_t bytes = 0;
  for (std::string key; file >> key >> bytes;) {
    if (key == "anon" || key == "total_rss") return bytes;
  }
  return 0;
}

void keep_least(std::optional<int64_t>& least, int64_t value) {
  least = std::min(least.value_or(value), value);
}

}  // namespace

ControlGroups::ControlGroups(const std::filesystem::path& proc) {
  std::ifstream mounts(proc / "mountinfo");
  // "ID PARENT DEVICE ROOT MOUNT_POINT ... - TYPE SOURCE OPTIONS"
  for (std::string line; std::getline(mounts, line);) {
    std::string skipped, root, mount_point, type, options;
    std::istringstream(line) >> skipped >> skipped >> skipped >> root >> mount_point;
    std::istringstream(line.substr(line.find(" - ") + 1)) >> skipped >> type >> skipped >> options;
    for (const std::string controller : {"", "cpu", "memory"}) {
      if (controller.empty() ? type != "cgroup2" : type != "cgroup" || !lists(options, controller))
        continue;
      const std::optional<std::filesystem::path> group = own_group(proc, controller);
      if (!group) continue;
      std::filesystem::path folder = folders_.emplace_back(mount_point);
      for (const std::filesystem::path& part : group->lexically_relative(root)) {
        if (part == "." || part == "..") break;
        folders_.push_back(folder /= part);
      }
    }
  }
}

std::optional<int64_t> ControlGroups::cpus() const {
  std::optional<int64_t> least;
  for (const std::filesystem::path& folder : folders_) {
    int64_t quota = limit_in(folder / "cpu.cfs_quota_us").value_or(0);
    int64_t period = limit_in(folder / "cpu.cfs_period_us").value_or(0);
    if (quota == 0) std::ifstream(folder / "cpu.max") >> quota >> period;
    // Rounded down: a thread too many is throttled in the middle of a sample.
    if (quota > 0 && period > 0) keep_least(least, std::max<int64_t>(quota / period, 1));
  }
  return least;
}

std::optional<int64_t> ControlGroups::free_bytes() const {
  constexpr int64_t kUnlimited = int64_t{1} << 60;  // version 1 writes nearly 2^63 for none
  std::optional<int64_t> least;
  for (const std::filesystem::path& folder : folders_) {
    for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
      const int64_t limit = limit_in(folder / file).value_or(kUnlimited);
      if (limit < kUnlimited)
        keep_least(least, std::max<int64_t>(limit - anonymous_bytes(folder), 0));
    }
  }
  return least;
}

cpu_set_t allowed_cpus() {
  cpu_set_t allowed;
  CPU_ZERO(&allowed);
  sched_getaffinity(0, sizeof allowed, &allowed);
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> cpus(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, cpus.data());
    for (const int cpu : cpus) CPU_SET(cpu, &allowed);
  }
  return allowed;
}

int64_t usable_cpu_count() {
  const cpu_set_t allowed = allowed_cpus();
  // The count is 0 on a machine with more CPUs than a cpu_set_t holds.
  const int64_t count = CPU_COUNT(&allowed) > 0 ? CPU_COUNT(&allowed) : omp_get_num_procs();
  return std::min(count, ControlGroups().cpus().value_or(count));
}

void fit_threads_to_quota() {
  if (std::getenv("OMP_NUM_THREADS") != nullptr) return;
  omp_set_num_threads(std::min(omp_get_max_threads(), static_cast<int>(usable_cpu_count())));
}

}  // namespace plumbline
