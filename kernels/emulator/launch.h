#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "kernels/emulator/chip.h"
#include "kernels/emulator/counts.h"
#include "kernels/emulator/machine/program.h"

namespace plumbline::emulator {

// The order in which a block's warps run. A right kernel gives the same bits under each.
enum class Schedule : uint8_t {
  in_turn,      // each warp runs until it next synchronises
  first_leads,  // the first warp that can run does, as far ahead as it can get
  last_leads,   // the same from the other end
};

inline constexpr std::array kSchedules = {Schedule::in_turn, Schedule::first_leads,
                                          Schedule::last_leads};

// What a kernel must leave alone until griddepcontrol.wait.
enum class Overlap : uint8_t {
  none,
  previous_launch,  // it may read what that launch did not write
  any_work,
};

struct Launch {
  Dim3 grid = {1, 1, 1};
  Dim3 block = {1, 1, 1};
  Dim3 cluster = {1, 1, 1};
  int64_t shared_bytes = 0;  // dynamic
  bool cooperative = false;
  // Triton has several threads store one sum to shared memory, and each has rounded it its own way.
  bool repeats_stores = false;
  uint64_t grid_barrier = 0;  // run_kernel sets it
  Overlap overlap = Overlap::none;
  std::optional<Schedule> schedule;  // without one, blocks take the schedules in turn
};

// Why the chip would not take the launch, or nothing.
std::optional<std::string> launch_error(const Chip& chip, const Program& program,
                                        const Launch& launch);

// How many blocks one multiprocessor holds at once.
int resident_blocks(const Chip& chip, const Program& program, int64_t threads,
                    int64_t shared_bytes);
// The same for the whole chip.
int64_t resident_clusters(const Chip& chip, const Program& program, const Launch& launch);

// Runs the kernel to its end on the calling thread. `arguments` points at each parameter's value.
// Throws Fault, which starts with the line of source.
void run_kernel(const Chip& chip, const Program& program, const Launch& launch,
                const void* const* arguments);

// While one lives, launches are counted into it, which makes them slower.
class Counting {
 public:
  Counting();
  Counting(const Counting&) = delete;
  Counting& operator=(const Counting&) = delete;
  ~Counting();

  Counts counts;
};

Counts count_launches(const auto& work) {
  Counting counting;
  work();
  return std::move(counting.counts);
}

}  // namespace plumbline::emulator
