#pragma once

// What a container, a batch job or `taskset` leaves this process of the machine.

#include <sched.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

namespace plumbline {

// This process's control groups, of either version. A limit on any ancestor counts too.
class ControlGroups {
 public:
  // `proc` has the files `cgroup` and `mountinfo`.
  explicit ControlGroups(const std::filesystem::path& proc = "/proc/self");

  // The tightest quota, in whole CPUs.
  std::optional<int64_t> cpus() const;
  // The least that any group has left, not counting the page cache, which gives way.
  std::optional<int64_t> free_bytes() const;

 private:
  std::vector<std::filesystem::path> folders_;
};

// The CPUs that the process may use. With OMP_PROC_BIND or its like, OpenMP has bound the first
// thread to one place before main(), so that thread's own mask does not tell.
cpu_set_t allowed_cpus();

// How many threads can run at once.
int64_t usable_cpu_count();

// OpenMP's default heeds the allowed CPUs, but no quota. Leaves OMP_NUM_THREADS alone.
void fit_threads_to_quota();

}  // namespace plumbline
