#pragma once

#include <memory>

#include "kernels/emulator/module.h"

namespace plumbline::emulator {

// Of the container that nvcc embeds for each source file, the newest PTX that the chip can run.
// Throws Refusal.
std::unique_ptr<Module> module_of_fatbin(const Chip& chip, const char* fatbin);

}  // namespace plumbline::emulator
