#pragma once

#include <array>
#include <cstdint>

namespace plumbline::cuda::emulator {

// The order in which a block's warps run. A right kernel gives the same bits under each.
enum class Schedule : uint8_t {
  in_turn,      // each warp takes one step
  first_leads,  // the first warp that can run does, as far ahead as it can get
  last_leads,   // the same from the other end, with lanes in reverse too
};

inline constexpr std::array kSchedules = {Schedule::in_turn, Schedule::first_leads,
                                          Schedule::last_leads};

// What the kernels have done so far.
struct Counters {
  int64_t blocks = 0;
  int64_t tensor_flops = 0;
  int64_t bank_conflicts = 0;  // 8x8 matrices of ldmatrix with two rows in the same banks
};

}  // namespace plumbline::cuda::emulator
