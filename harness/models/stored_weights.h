#pragma once

#include <filesystem>
#include <string>

#include "harness/io/safetensors.h"

namespace plumbline {

// A checkpoint's tensors under the names that a text-only model gives them. A multimodal
// checkpoint keeps its text model under another prefix.
class StoredWeights {
 public:
  explicit StoredWeights(const std::filesystem::path& folder);

  bool contains(const std::string& name) const { return files_.contains(stored_name(name)); }
  // Throws InputError if it is missing.
  TensorView tensor(const std::string& name) const { return files_.tensor(stored_name(name)); }
  std::vector<int32_t> indices(const std::string& name, int64_t count, int64_t limit) const {
    return files_.indices(stored_name(name), count, limit);
  }
  std::string stored_name(const std::string& name) const;

 private:
  Safetensors files_;
  std::string model_prefix_;
  std::string head_prefix_;
};

}  // namespace plumbline
