#include "kernels/emulator/decode/registers.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <queue>

namespace plumbline::emulator {

Register Registers::add(int bits) {
  all_.push_back({bits});
  return all_.size() - 1;
}

Register Registers::constant(uint64_t value, int bits, bool from_dynamic_shared) {
  if (bits > 1) bits = std::max(bits, 32);
  const auto [entry, is_new] =
      constants_.try_emplace({value & low_bits(bits), bits, from_dynamic_shared});
  if (is_new) keep(entry->second = add(bits));
  return entry->second;
}

Register Registers::special(decltype(Program::Special::value) value, int axis) {
  for (const Program::Special& known : specials_) {
    if (known.value == value && known.axis == axis) return known.slot;
  }
  specials_.push_back({add(32), value, axis});
  keep(specials_.back().slot);
  return specials_.back().slot;
}

void Registers::note_use(Register id, uint32_t pc, bool defines) {
  Info& info = all_[id];
  if (!std::exchange(info.is_used, true)) {
    info.first = pc;
    info.run = run_;
    info.is_local &= defines;
  }
  info.last = pc;
  info.is_local &= info.run == run_;
}

std::vector<Slot> Registers::choose_slots(Slot& words) const {
  std::vector<Register> order(all_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](Register id) { return all_[id].first; });

  std::vector<Slot> slots(all_.size());
  for (const int size : {2 * kLanes, kLanes, 1}) {
    std::priority_queue<std::pair<uint32_t, Slot>, std::vector<std::pair<uint32_t, Slot>>,
                        std::greater<>>
        in_use;
    std::vector<Slot> vacant;
    for (const Register id : order) {
      const Info& info = all_[id];
      if (size != (info.bits == 1 ? 1 : info.bits == 64 ? 2 * kLanes : kLanes)) continue;
      for (; !in_use.empty() && in_use.top().first < info.first; in_use.pop()) {
        vacant.push_back(in_use.top().second);
      }
      if (info.is_local && !vacant.empty()) {
        slots[id] = vacant.back();
        vacant.pop_back();
      } else {
        slots[id] = std::exchange(words, words + size);
      }
      if (info.is_local) in_use.emplace(info.last, slots[id]);
    }
  }
  return slots;
}

void Registers::assign(Program& program) const {
  Slot words = 0;
  const std::vector<Slot> slots = choose_slots(words);
  for (Slot& slot : program.slots) slot = slots[slot];
  const Slot* next = program.slots.data();
  for (Instruction& instruction : program.code) {
    instruction.guard = slots[instruction.guard];
    instruction.slots = std::exchange(next, next + instruction.slot_count);
  }
  for (Program::Special special : specials_) {
    special.slot = slots[special.slot];
    program.specials.push_back(special);
  }
  program.registers.resize(words);
  for (const auto& [constant, id] : constants_) {
    const auto [given, bits, from_dynamic_shared] = constant;
    const uint64_t value = given + (from_dynamic_shared ? program.dynamic_shared_address : 0);
    if (bits == 1) program.registers[slots[id]] = value != 0 ? kAllLanes : 0;
    for (int lane = 0; bits > 1 && lane < kLanes; ++lane) {
      std::memcpy(&program.registers[slots[id] + lane * bits / 32], &value, bits / 8);
    }
  }
}

}  // namespace plumbline::emulator
