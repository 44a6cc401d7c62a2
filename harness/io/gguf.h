#pragma once

#include <optional>

#include "harness/io/json_object.h"
#include "harness/io/tensor_store.h"

namespace plumbline {

// By its name or its first bytes.
bool is_gguf(const std::filesystem::path& path);

// A GGUF file of version 2 or 3 or, given any of them, all the files that it is split into. Shapes
// are outermost first, and count values.
class Gguf final : public TensorStore {
 public:
  explicit Gguf(const std::filesystem::path& path);

  // The metadata, less long texts and arrays, such as the tokenizer's. An array of flags holds 0
  // and 1.
  const JsonObject& settings() const { return *settings_; }

  std::vector<double> read(const std::string& name, int64_t first, int64_t count) const override;
  TensorView tensor(const std::string& name) const override;
  Weight weight(const std::string& name) const override;
  const StoredArray& array(const std::string& name) const override;

 private:
  struct Entry {
    uint32_t type = 0;
    const char* data = nullptr;
  };

  JsonObject add_file(const std::filesystem::path& path);
  void add_shards(const std::filesystem::path& given, int64_t count);
  [[noreturn]] void reject_type(const std::string& name, const std::string& cause) const;

  std::vector<MappedFile> mappings_;
  std::map<std::string, Entry> entries_;
  std::optional<JsonObject> settings_;
};

}  // namespace plumbline
