#pragma once

#include <bitset>
#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "kernels/emulator/launch.h"

namespace plumbline::emulator {

using LaneAddresses = std::array<uint64_t, kLanes>;

// The counts of one launch.
class Tally {
 public:
  explicit Tally(const Program& program) : program_(program), by_place_(program.places.size()) {}

  // One instruction's accesses of `bytes` each.
  void global_request(uint32_t place, const LaneAddresses& addresses, Mask lanes, int bytes,
                      bool asynchronous);
  void shared_request(uint32_t place, const LaneAddresses& addresses, Mask lanes, int bytes);
  // A run of bytes that TMA moves.
  void bulk_request(uint64_t address, int64_t bytes);

  void add_to(Counts& counts, const Chip& chip, const Launch& launch) const;

  int64_t tensor_flops = 0;
  int64_t other_flops = 0;

 private:
  struct Waste {
    int64_t sectors = 0, conflicts = 0;
  };
  static constexpr uint64_t kSectorBytes = 32;
  static constexpr uint64_t kPageSectors = 1024;

  void touch(uint64_t sector);
  std::pair<int64_t, std::string> total_and_worst_line(int64_t Waste::*kind) const;

  const Program& program_;
  std::vector<Waste> by_place_;
  std::unordered_map<uint64_t, std::bitset<kPageSectors>> touched_;
  int64_t sectors_ = 0, asynchronous_sectors_ = 0;
  uint64_t last_bulk_sector_ = 0;
};

// Where Counting objects want their counts.
extern std::vector<Counts*> open_counts;

}  // namespace plumbline::emulator
