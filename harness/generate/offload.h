// Running a model on the CPU in less memory than it takes. Its weights stay in their mapped files,
// and the pages of those that do not fit are dropped between ops.
#pragma once

#include <filesystem>
#include <set>

#include "harness/graph/executor.h"

namespace plumbline {

// Gives each weight as one mapped tensor of the dtype. One that its checkpoint does not hold so is
// written to a scratch file in `folder`.
WeightSource mapped_weights(WeightSource source, DType dtype, const std::filesystem::path& folder);

// Host memory in scratch files, for a state.
std::unique_ptr<Device> file_memory(Device& host, const std::filesystem::path& folder);

// Keeps the process's resident memory within a budget. A step reads its weights in a cycle, so the
// last ones used are dropped first, and the first layers stay.
class MemoryBudget {
 public:
  static constexpr int64_t kMostWeightBytes = 8 << 20;  // for a step to be compiled with

  explicit MemoryBudget(int64_t bytes) : bytes_(bytes) {}

  // Throws InputError unless each call fits beside what cannot be dropped, which includes a state
  // of `state_bytes` that is still to be filled.
  void admit(const Executor& executor, int64_t state_bytes);
  // Makes room for this call, and has the next ones' weights read from the disk meanwhile.
  void before(const Executor& executor, size_t call);

 private:
  using Range = std::pair<const void*, int64_t>;

  void make_room(int64_t bytes);

  int64_t bytes_;
  std::vector<Range> resident_;  // in the order of their first use
  std::set<Range> held_;         // the same
};

// What all models of a run share.
struct Offload {
  std::shared_ptr<MemoryBudget> budget;  // null for none
  std::shared_ptr<Device> state_memory;  // null for the back end's own
  std::filesystem::path folder;          // of the scratch files
};

}  // namespace plumbline
