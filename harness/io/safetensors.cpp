#include "harness/io/safetensors.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "harness/io/json_object.h"
#include "harness/io/safetensors_file.h"

namespace plumbline {

struct Safetensors::Files {
  std::filesystem::path path;
  std::map<std::filesystem::path, SafetensorsFile> shards;
  std::map<std::string, const SafetensorsFile*> owners;
  // An index may list a tied head that was left out of its shard, which matters only if it is read.
  std::map<std::string, const SafetensorsFile*> only_listed;

  const SafetensorsFile& open(const std::filesystem::path& file) {
    return shards.try_emplace(file, file).first->second;
  }

  void add_whole(const std::filesystem::path& file) {
    const SafetensorsFile& shard = open(file);
    for (const auto& [name, array] : shard.arrays) owners[name] = &shard;
  }

  void add_indexed(const std::filesystem::path& index_file) {
    const JsonObject index = JsonObject::read(index_file);
    if (!index.has("weight_map")) index.reject("weight_map", "missing");
    const JsonObject weight_map = index.object("weight_map");
    for (const std::string& name : weight_map.keys()) {
      const std::filesystem::path file = weight_map.text(name);
      if (file != file.filename()) weight_map.reject(name, "its shard must be in the same folder");
      if (!shards.contains(path / file) && !present(path / file)) {
        reject_file(path / file, "this shard is missing; the index names it for '" + name + "'");
      }
      const SafetensorsFile& shard = open(path / file);
      (shard.arrays.contains(name) ? owners : only_listed)[name] = &shard;
    }
  }

  const SafetensorsFile& owner(const std::string& name) const {
    if (owners.contains(name)) return *owners.at(name);
    if (!only_listed.contains(name)) reject_file(path, "it has no tensor '" + name + "'");
    reject_file(only_listed.at(name)->path(),
                "it has no tensor '" + name + "', though the index says so");
  }

  // A dangling link counts, so that opening it gives the cause.
  static bool present(const std::filesystem::path& file) {
    std::error_code ignored;
    return exists(symlink_status(file, ignored));
  }
};

Safetensors::Safetensors(const std::filesystem::path& path) {
  auto files = std::make_shared<Files>(Files{.path = path});
  const auto whole = path / "model.safetensors";
  const auto index = path / "model.safetensors.index.json";
  if (path.string().ends_with(".index.json")) {
    files->path = path.parent_path();
    files->add_indexed(path);
  } else if (std::error_code ignored; !is_directory(path, ignored)) {
    files->add_whole(path);
  } else if (Files::present(whole)) {
    files->add_whole(whole);
  } else if (Files::present(index)) {
    files->add_indexed(index);
  } else {
    reject_file(path,
                "it has neither model.safetensors nor model.safetensors.index.json (.bin and .gguf "
                "weights are not read)");
  }
  files_ = files;
}

std::vector<std::string> Safetensors::names() const {
  std::vector<std::string> names;
  for (const auto& [name, owner] : files_->owners) names.push_back(name);
  return names;
}

std::vector<std::filesystem::path> Safetensors::paths() const {
  std::vector<std::filesystem::path> paths;
  for (const auto& [path, shard] : files_->shards) paths.push_back(path);
  return paths;
}

bool Safetensors::are_copies(const std::string& a, const std::string& b) const {
  const TensorView first = tensor(a);
  const TensorView second = tensor(b);
  if (first.dtype != second.dtype || !std::ranges::equal(first.dims(), second.dims())) return false;
  constexpr int64_t kPiece = 1 << 22;
  const auto page = static_cast<uintptr_t>(getpagesize());
  for (int64_t done = 0; done < first.span_bytes(); done += kPiece) {
    const int64_t size = std::min(kPiece, first.span_bytes() - done);
    char* const copy = second.as<char>() + done;
    if (std::memcmp(first.as<char>() + done, copy, size) != 0) return false;
    // The copy will not be read again, and would count as memory in use.
    madvise(copy - reinterpret_cast<uintptr_t>(copy) % page, size, MADV_DONTNEED);
  }
  return true;
}

bool Safetensors::contains(const std::string& name) const { return files_->owners.contains(name); }

std::vector<int32_t> Safetensors::indices(const std::string& name, int64_t count,
                                          int64_t limit) const {
  const SafetensorsFile& file = files_->owner(name);
  const StoredArray& array = file.arrays.at(name);
  const std::string due =
      fmt::format("tensor '{}' must be {} integers from 0 to {}", name, count, limit - 1);
  if (array.type.bytes == 0 || array.type.float_dtype() || array.elements() != count)
    reject_file(file.path(), due);
  std::vector<int32_t> values;
  for (const double value : file.read(name, 0, count)) {
    if (value < 0 || value >= static_cast<double>(limit)) reject_file(file.path(), due);
    values.push_back(static_cast<int32_t>(value));
  }
  return values;
}

TensorView Safetensors::tensor(const std::string& name) const {
  const SafetensorsFile& file = files_->owner(name);
  const auto& [type, shape] = file.arrays.at(name);
  const auto& [spelling, data] = file.entry(name);

  std::optional<DType> dtype = type.float_dtype();
  if (spelling == "I32") dtype = DType::i32;
  if (spelling == "U8") dtype = DType::u8;
  if (spelling == "BOOL") dtype = DType::boolean;
  if (!dtype) {
    reject_file(file.path(), fmt::format("tensor '{}' is {}; only F64, F32, F16 and BF16 weights "
                                         "are read, not quantised ones",
                                         name, spelling));
  }
  if (shape.size() > TensorView::kMaxRank || file.arrays.at(name).elements() == 0) {
    reject_file(file.path(), "tensor '" + name + "' is empty or has more than 4 axes");
  }
  return TensorView::dense(const_cast<char*>(data), *dtype,
                           shape.empty() ? std::vector<int64_t>{1} : shape);
}

}  // namespace plumbline
