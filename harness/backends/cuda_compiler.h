#pragma once

#include <filesystem>
#include <string>

namespace plumbline {

// Builds a shared library with PTX and machine code for `arch`, such as "90a". The path is good for
// as long as this process lives, in its children too. Throws InputError with nvcc's first error.
std::filesystem::path compile_cuda(const std::filesystem::path& source, const std::string& arch);

}  // namespace plumbline
