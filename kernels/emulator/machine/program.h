#pragma once

// A kernel, decoded: every call is inlined, and every operand is a place in a warp's registers.

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "kernels/emulator/chip.h"
#include "kernels/emulator/numbers/floats.h"

namespace plumbline::emulator {

class Warp;
struct Instruction;

using Mask = uint32_t;  // a bit for each lane
inline constexpr Mask kAllLanes = ~Mask{0};

// The index of a register's first word. A predicate is one word, a Mask. Any other register has a
// word for each lane, or two for 64 bits, and bits above its type's are undefined. Constants and
// special registers have slots too.
using Slot = uint32_t;

// Executes an instruction for the lanes whose guard holds, which are never none.
using Handler = void (*)(Warp& warp, const Instruction& instruction, Mask lanes);

enum class Space : uint8_t { generic, global, shared, local, constant, parameter };

struct Instruction {
  Handler run = nullptr;
  const Slot* slots = nullptr;  // the written ones first
  Slot guard = 0;
  Mask guard_flip = 0;
  int64_t offset = 0;  // of an address, or the target of a branch
  const void* detail = nullptr;
  Handler unwatched = nullptr;  // what `run` calls, if the instruction touches a wgmma's registers
  uint32_t place = 0;
  uint16_t site = 0;
  uint16_t strong_site = 0;  // for its use of an mbarrier
  uint16_t slot_count = 0, written = 0;

  // Each handler says what it makes of these.
  Type type = Type::b32, from = Type::b32;
  Space space = Space::generic;
  Round round = Round::nearest_even;
  uint8_t count = 1, mode = 0;
  uint8_t flops = 0;  // for each lane
  bool flush = false, saturate = false, relu = false, aligned = false;
  bool strong = false, synchronises = false;

  template <class Detail>
  const Detail& details() const {
    return *static_cast<const Detail*>(detail);
  }
};

// A line of source. Place 0 is none.
struct Place {
  std::string line;  // FILE:LINE
  bool in_library = false;
  uint32_t caller = 0;
};

// A way in which a line uses shared memory, or reads from other lanes.
struct Site {
  enum class Use : uint8_t {
    padding,
    plain,
    strong,
    copy,
    bulk_load,
    bulk_store,
    product,
    shuffle
  };

  Use use = Use::padding;
  uint32_t place = 0;
};

using Dim3 = std::array<int64_t, 3>;
constexpr int64_t volume(const Dim3& extent) { return extent[0] * extent[1] * extent[2]; }

struct Span {
  int64_t offset = 0, bytes = 0;
};

// What ptxas made of it.
struct MachineCode {
  int registers = 0;
  int stack_bytes = 0;
};

// A parameter's address of 32 bits is an offset with bit 30 set.
inline constexpr uint64_t kShortParameter = 1 << 30;
constexpr uint64_t whole_parameter_address(uint64_t address, uint64_t first_parameter) {
  return address >> 30 == 1 ? address - kShortParameter + first_parameter : address;
}

struct Program {
  std::string name;
  int arch = 0;  // that the PTX is for
  std::vector<Instruction> code;
  std::vector<Slot> slots;
  std::vector<std::shared_ptr<const void>> details;
  std::vector<Place> places = {{}};
  std::vector<Site> sites = {{}};

  std::vector<uint32_t> registers;  // a new warp's: the constants, and zeros
  struct Special {
    Slot slot;
    uint32_t (*value)(const Warp& warp, int lane, int axis);
    int axis;
  };
  std::vector<Special> specials;

  std::vector<Span> parameters;
  std::shared_ptr<std::byte> parameter_memory;  // on the device
  int64_t local_bytes = 0;                      // of a thread
  int64_t declared_local_bytes = 0;             // without the arguments of calls
  std::vector<Span> shared_variables;           // at their addresses, with padding between them
  int64_t static_shared_bytes = 0;              // without the padding
  int64_t dynamic_shared_address = kSystemSharedBytes;
  int narrowest_shared_access = 16;

  bool has_fences = false;
  bool has_bulk_copies = false;
  bool has_products_in_flight = false;
  bool may_await_other_blocks = false;

  std::optional<Dim3> most_threads, required_threads, required_cluster;
  std::optional<MachineCode> machine_code;

  int64_t parameter_bytes() const {
    return parameters.empty() ? 0 : parameters.back().offset + parameters.back().bytes;
  }
  // The innermost line that is not in a library's header.
  const std::string& line_of(uint32_t place) const;
  // The lines that led to that one, each after ", called from ".
  std::string callers_of(uint32_t place) const;
};

}  // namespace plumbline::emulator
