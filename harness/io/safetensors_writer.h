#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "kernels/api/tensor.h"

namespace plumbline {

using NamedTensors = std::vector<std::pair<std::string, TensorView>>;

// Writes dense host tensors, in this order, as write_atomically would.
void write_safetensors(const std::filesystem::path& path, const NamedTensors& tensors,
                       const std::map<std::string, std::string>& metadata);

}  // namespace plumbline
