#pragma once

#include <cstdint>

namespace plumbline::emulator {

struct Chip {
  int arch;  // 80 or 90
  const char* name;
  int multiprocessors;
  int shared_bytes;  // the most that a block may have; a multiprocessor has 1 KiB more
  int64_t l2_bytes;
};

inline constexpr Chip kA100 = {80, "emulated sm_80", 108, 163 << 10, 40 << 20};
inline constexpr Chip kH100 = {90, "emulated sm_90a", 132, 227 << 10, 50 << 20};

// What the two share.
inline constexpr int kLanes = 32;
inline constexpr int kMostBlockThreads = 1024;
inline constexpr int kMostResidentThreads = 2048;
inline constexpr int kMostResidentBlocks = 32;
inline constexpr int kRegisterFile = 65536;
inline constexpr int kDefaultSharedBytes = 48 << 10;
inline constexpr int kSystemSharedBytes = 1024;  // before each block's own
inline constexpr int kMostClusterBlocks = 16;

}  // namespace plumbline::emulator
