#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "harness/base/input_error.h"

namespace plumbline {

// A JSON object from a user's file. Every fault is an InputError that names the file and the key.
// A getter throws if its key is missing, unless it has a fallback; null counts as missing.
class JsonObject {
 public:
  static JsonObject read(const std::filesystem::path& path,
                         std::string_view wanted = "a JSON object");
  // Takes Python's bare Infinity and NaN too.
  static JsonObject parse(std::string_view text, const std::filesystem::path& origin);

  // A file that holds a list of objects.
  static std::vector<JsonObject> read_list(const std::filesystem::path& path);

  std::vector<std::string> keys() const;
  bool has(const std::string& key) const;
  // For the keys whose null means something else than their absence.
  bool is_null(const std::string& key) const;

  // Empty if the key is missing.
  JsonObject object(const std::string& key) const;
  std::string text(const std::string& key, const std::optional<std::string>& fallback = {}) const;
  bool flag(const std::string& key, bool fallback) const;
  // Finite.
  double number(const std::string& key, std::optional<double> fallback = {}) const;
  // 8192.0 is an integer too.
  int64_t integer(const std::string& key, int64_t min, int64_t max,
                  std::optional<int64_t> fallback = {}) const;
  // A list, or one integer alone. Empty if the key is missing.
  std::vector<int64_t> integers(const std::string& key, int64_t min, int64_t max) const;
  // Empty if the key is missing.
  std::vector<std::string> texts(const std::string& key) const;
  // A list of finite numbers.
  std::vector<double> numbers(const std::string& key) const;
  // A list of integers that are not negative.
  std::vector<int64_t> sizes(const std::string& key) const;
  // Its values as text. A list of strings is joined by commas, and what is neither that nor a
  // scalar gives the name of its type.
  std::vector<std::pair<std::string, std::string>> as_texts() const;
  bool equals(const std::string& key, std::string_view json) const;

  [[noreturn]] void reject(const std::string& key, const std::string& cause) const;
  // What `name`, which was read from `key`, stands for.
  template <class Value>
  Value choice(const std::string& key, const std::string& name, std::string_view kind,
               const std::map<std::string, Value>& choices) const {
    if (!choices.contains(name)) reject(key, unknown_name(kind, name, keys_of(choices)));
    return choices.at(name);
  }

 private:
  JsonObject(std::shared_ptr<const nlohmann::json> value, std::filesystem::path file,
             std::string prefix);
  const nlohmann::json& at(const std::string& key) const;
  [[noreturn]] void expected(const std::string& key, const std::string& kind) const;

  std::shared_ptr<const nlohmann::json> value_;
  std::filesystem::path file_;
  std::string prefix_;  // the keys that lead here
};

}  // namespace plumbline
