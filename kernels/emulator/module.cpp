#include "kernels/emulator/module.h"

#include <fmt/format.h>

#include <charconv>
#include <cstring>

#include "kernels/emulator/binary/cubin.h"
#include "kernels/emulator/decode/decoder.h"
#include "kernels/emulator/errors.h"

namespace plumbline::emulator {
namespace {

constexpr uint64_t kFirstFunction = 0x1000;

}  // namespace

Module::Module(const Chip& chip, std::string ptx, std::string cubin)
    : ptx_(std::move(ptx)), cubin_(std::move(cubin)), unit_(ptx::parse_unit(ptx_)) {
  const std::string_view target = unit_.target;
  if (target.starts_with("sm_")) std::from_chars(target.data() + 3, target.end(), arch_);
  if (arch_ == 0 || arch_ > chip.arch) {
    throw Refusal(fmt::format("PTX for {} cannot run on the {}", target, chip.name));
  }
}

const Program& Module::kernel(std::string_view name) {
  if (const auto decoded = kernels_.find(name); decoded != kernels_.end()) return decoded->second;
  const auto found = unit_.functions.find(name);
  if (found == unit_.functions.end() || !found->second.is_kernel || !found->second.body) {
    throw Refusal(fmt::format("the PTX has no kernel {}", name));
  }
  Program program = decode_kernel(*this, found->second);
  program.arch = arch_;
  if (!cubin_.empty()) program.machine_code = machine_code_of(cubin_, name);
  return kernels_[found->first] = std::move(program);
}

uint64_t Module::address_of(std::string_view name) {
  if (const auto function = unit_.functions.find(name); function != unit_.functions.end()) {
    return kFirstFunction + std::distance(unit_.functions.begin(), function);
  }
  const auto variable = unit_.variables.find(name);
  if (variable == unit_.variables.end()) throw Refusal(fmt::format("{} is not declared", name));
  return address_of(variable->second);
}

uint64_t Module::address_of(const ptx::Variable& variable) {
  if (const auto placed = variables_.find(variable.name.data()); placed != variables_.end()) {
    return emulator::address_of(placed->second.get());
  }
  const int64_t bytes = size_of(variable);
  if (std::ssize(variable.initial) > variable.elements) {
    throw Refusal(fmt::format("{} has more values than elements", variable.name));
  }
  const DevicePointer& memory = variables_[variable.name.data()] =
      allocate_global(bytes, "the variable " + readable_name(variable.name), 0);
  const Type type = type_of(variable);
  std::byte* element = host_bytes(memory.get(), bytes);
  for (const ptx::Operand& value : variable.initial) {
    const uint64_t bits = value.kind == ptx::Operand::Kind::name
                              ? address_of(value.name) + value.value
                              : literal_bits(value, type);
    element = static_cast<std::byte*>(mempcpy(element, &bits, bytes_of(type)));
  }
  return emulator::address_of(memory.get());
}

}  // namespace plumbline::emulator
