#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace plumbline::emulator {

// What the launches of one kernel did. docs/emulator.md defines each count.
struct KernelCounts {
  std::string kernel;
  int64_t launches = 0;
  int64_t blocks = 0;

  int64_t global_bytes = 0;    // of the 32-byte sectors that each request touched
  int64_t distinct_bytes = 0;  // the same, with each sector counted once in a launch
  int64_t asynchronous_bytes = 0;
  int64_t uncoalesced_sectors = 0;
  std::string uncoalesced_at;  // the line with the most
  int64_t bank_conflicts = 0;
  std::string bank_conflicts_at;
  int64_t tensor_flops = 0;
  int64_t other_flops = 0;

  // Of the launch with the least occupancy. The last three need ptxas's code for the chip.
  int64_t threads = 0;
  int64_t shared_bytes = 0;
  std::optional<int64_t> registers;
  std::optional<int64_t> spill_bytes;
  std::optional<double> occupancy;
};

using Counts = std::vector<KernelCounts>;

}  // namespace plumbline::emulator
