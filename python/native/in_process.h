#pragma once

#include <malloc.h>

#include <climits>
#include <vector>

#include "harness/sweep/case_runner.h"

namespace plumbline {

// A sweep with no worker process, since a function defined in a test or a notebook exists only in
// this one. A back end that throws is `errored`; one that crashes takes the process with it.
RunResult run_in_process(const std::vector<Case>& cases,
                         const std::vector<SelectedBackend>& selected, CaseRequest request,
                         Workload* own = nullptr);

// While this lives, glibc keeps the memory that is freed. By default it hands large blocks back to
// the system, and every eager torch op then pays page faults for its result: several times its own
// cost, and more or less of it depending on what ran before. Engines avoid that with a caching
// allocator, so it is no part of a kernel's time.
class RetainedHeap {
 public:
  RetainedHeap() {
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, INT_MAX);
  }
  RetainedHeap(const RetainedHeap&) = delete;
  RetainedHeap& operator=(const RetainedHeap&) = delete;

  // glibc's own adjustment of the thresholds cannot be switched on again; this is where it ends up.
  ~RetainedHeap() {
    mallopt(M_MMAP_MAX, 1 << 16);
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 64 << 20);
    malloc_trim(0);
  }
};

}  // namespace plumbline
