#pragma once

#include <map>
#include <string>
#include <string_view>

#include "kernels/emulator/machine/global_memory.h"
#include "kernels/emulator/machine/program.h"
#include "kernels/emulator/ptx/syntax.h"

namespace plumbline::emulator {

// A file of PTX, with its variables on the device. Everything here throws Refusal.
class Module {
 public:
  // `cubin` is what ptxas made of it for the chip, or empty.
  Module(const Chip& chip, std::string ptx, std::string cubin = {});
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  // Decoded when it is first asked for.
  const Program& kernel(std::string_view name);

  const std::string& text() const { return ptx_; }
  const ptx::Unit& unit() const { return unit_; }
  // Of a global or constant variable, or the number that stands for a function.
  uint64_t address_of(std::string_view name);
  uint64_t address_of(const ptx::Variable& variable);

 private:
  std::string ptx_;
  std::string cubin_;
  ptx::Unit unit_;
  int arch_ = 0;
  std::map<std::string_view, Program> kernels_;
  std::map<const char*, DevicePointer> variables_;  // by where each is declared
};

}  // namespace plumbline::emulator
