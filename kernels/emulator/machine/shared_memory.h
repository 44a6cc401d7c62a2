#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "kernels/emulator/launch.h"
#include "kernels/emulator/machine/clock.h"

namespace plumbline::emulator {

// One access, as the shadow remembers it. `who` is an agent times kLanes, plus a lane.
struct Stamp {
  uint32_t time = 0;
  uint32_t who : 17 = 0;
  uint32_t site : 15 = 0;
};
inline constexpr size_t kMostSites = 1 << 15;

// Who makes an access, and what they have synchronised with.
struct Actor {
  Stamp stamp;
  uint32_t thread;       // that issues it; the stamp's own, unless it is asynchronous
  uint32_t lane_synced;  // the last time that this lane met part of its warp
  const uint32_t* clock;

  bool follows(const Stamp& earlier) const {
    return earlier.time <= clock[earlier.who / kLanes] || earlier.who == thread ||
           (earlier.who / kLanes == thread / kLanes && earlier.time <= lane_synced);
  }
};

// Reads of shared memory that nobody wrote, and shuffles from lanes that take no part.
struct UndefinedReads {
  struct Read {
    uint16_t site;
    uint32_t source;  // an address or a lane
  };

  // Notes one, and gives the byte that its value is made of: NaN's, or for an altered site that of
  // a huge number.
  uint8_t fill(uint16_t site, uint32_t source);

  std::vector<Read> first_of_each_site;
  std::vector<uint16_t> altered_sites;
};

// A block's shared memory. A shadow holds the last write and two reads of each granule, which is
// as wide as the kernel's narrowest access.
class SharedMemory {
 public:
  using NameOf = std::function<std::string(uint32_t who)>;

  SharedMemory(const Program& program, const Launch& launch, UndefinedReads& undefined,
               NameOf name_of);
  void reset();

  // `bytes` is a power of two, up to 16. All throw Fault.
  const std::byte* read(const Actor& actor, uint32_t address, uint32_t bytes);
  void write(const Actor& actor, uint32_t address, const void* from, uint32_t bytes);
  // For wgmma and TMA, which see an ordinary store only after a proxy fence.
  const std::byte* read_async(const Actor& actor, uint32_t address, uint32_t bytes);

  Clock fenced;  // what those fences have covered

 private:
  struct Cell {
    Stamp write, read, older_read;
  };

  template <class Update>
  std::byte* update_cells(uint32_t address, uint32_t bytes, Update update);
  void note_read(const Actor& actor, Cell& cell, uint32_t address);
  void read_unwritten(const Actor& actor, uint32_t address, uint32_t bytes);
  void conflict(const Actor& actor, const char* does, const Stamp& earlier, const char* did,
                uint32_t address) const;
  [[noreturn]] void throw_outside(uint32_t address, uint32_t bytes) const;

  const Program& program_;
  UndefinedReads& undefined_;
  NameOf name_of_;
  bool repeats_stores_;
  int shift_;
  std::vector<std::byte> bytes_;
  std::vector<Cell> cells_;
  bool saw_unwritten_ = false;
};

}  // namespace plumbline::emulator
