#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "kernels/api/tensor.h"

namespace plumbline {

// Memory-mapped safetensors. Every fault in a file is an InputError that names the file.
class Safetensors {
 public:
  // One file, an index, or a Hugging Face folder with model.safetensors or an index and its shards.
  explicit Safetensors(const std::filesystem::path& path);

  std::vector<std::string> names() const;
  std::vector<std::filesystem::path> paths() const;  // of the shards
  bool contains(const std::string& name) const;
  // Whether two tensors have the same dtype, shape and bytes.
  bool are_copies(const std::string& a, const std::string& b) const;
  // A read-only view, valid while a copy of this object lives. It may be unaligned. Throws if the
  // tensor is missing, or has a dtype that a TensorView cannot hold.
  TensorView tensor(const std::string& name) const;
  // A tensor of any integer type. Throws unless it has `count` elements, each below `limit`.
  std::vector<int32_t> indices(const std::string& name, int64_t count, int64_t limit) const;

 private:
  struct Files;
  std::shared_ptr<const Files> files_;
};

}  // namespace plumbline
