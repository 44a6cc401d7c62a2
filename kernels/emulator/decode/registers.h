#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "kernels/emulator/machine/program.h"

namespace plumbline::emulator {

// A register as the decoder knows it, before it has a slot.
using Register = uint32_t;

// Compilers give PTX a new register for each value, thousands in a kernel. Those that live within
// one run of straight code share slots here, so that a warp's registers stay in the cache.
class Registers {
 public:
  // `bits` is 1 for a predicate.
  Register add(int bits);
  Register constant(uint64_t value, int bits, bool from_dynamic_shared = false);
  Register special(decltype(Program::Special::value) value, int axis);
  int bits(Register id) const { return all_[id].bits; }

  // In the order of the code.
  void note_use(Register id, uint32_t pc, bool defines);
  void note_label() { ++run_; }
  // It gets a slot of its own.
  void keep(Register id) { all_[id].is_local = false; }

  // Replaces the registers in the program's code by slots.
  void assign(Program& program) const;

 private:
  struct Info {
    int bits;
    bool is_used = false;
    bool is_local = true;
    uint32_t run = 0, first = 0, last = 0;
  };

  std::vector<Slot> choose_slots(Slot& words) const;

  std::vector<Info> all_;
  std::map<std::tuple<uint64_t, int, bool>, Register> constants_;
  std::vector<Program::Special> specials_;
  uint32_t run_ = 0;
};

}  // namespace plumbline::emulator
