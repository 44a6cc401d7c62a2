#pragma once

#include <filesystem>
#include <memory>
#include <set>
#include <string>

#include "harness/io/safetensors.h"

namespace plumbline {

// A checkpoint's tensors under the names that a text-only model gives them. A multimodal
// checkpoint keeps its text model under another prefix, and a base model's has none.
class StoredWeights {
 public:
  // `path` is what Safetensors takes. A `tied` checkpoint may keep its one table under either name.
  StoredWeights(const std::filesystem::path& path, bool tied);

  bool contains(const std::string& name) const { return files_.contains(stored_name(name)); }
  // Throws InputError if it is missing.
  TensorView tensor(const std::string& name) const { return files_.tensor(use(name)); }
  std::vector<int32_t> indices(const std::string& name, int64_t count, int64_t limit) const {
    return files_.indices(use(name), count, limit);
  }
  std::string stored_name(const std::string& name) const;

  // Whether a tied checkpoint has a head that is no copy of its embedding.
  bool has_own_head() const { return has_own_head_; }
  // What no copy of this object has been asked for, but for a multimodal model's other towers.
  std::vector<std::string> unused() const;

 private:
  std::string use(const std::string& name) const { return *used_->insert(stored_name(name)).first; }

  Safetensors files_;
  std::string model_prefix_;
  std::string head_prefix_;
  bool head_is_embedding_ = false;
  bool has_own_head_ = false;
  std::shared_ptr<std::set<std::string>> used_ = std::make_shared<std::set<std::string>>();
};

}  // namespace plumbline
