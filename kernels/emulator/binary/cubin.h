#pragma once

#include <optional>
#include <string_view>

#include "kernels/emulator/machine/program.h"

namespace plumbline::emulator {

std::optional<MachineCode> machine_code_of(std::string_view cubin, std::string_view kernel);

}  // namespace plumbline::emulator
