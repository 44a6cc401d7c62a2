#include "harness/io/json_object.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "harness/io/file_kind.h"
#include "harness/io/tensor_store.h"

namespace plumbline {
namespace {

constexpr size_t kMaxJsonBytes = 100'000'000;

// Python writes non-finite numbers as bare words, which JSON lacks. They become strings.
std::string quote_non_finite(std::string_view text) {
  std::string quoted;
  bool in_string = false;
  while (!text.empty()) {
    size_t length = in_string && text[0] == '\\' ? 2 : 1;
    if (text[0] == '"') in_string = !in_string;
    std::string_view quote;
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (in_string || !text.starts_with(word)) continue;
      length = word.size();
      quote = "\"";
    }
    quoted.append(quote).append(text.substr(0, length)).append(quote);
    text.remove_prefix(std::min(length, text.size()));
  }
  return quoted;
}

}  // namespace

JsonObject::JsonObject(std::shared_ptr<const nlohmann::json> value, std::filesystem::path file,
                       std::string prefix)
    : value_(std::move(value)), file_(std::move(file)), prefix_(std::move(prefix)) {}

JsonObject JsonObject::read(const std::filesystem::path& path, std::string_view wanted) {
  const MappedFile file(path);
  require_json(path, file.bytes(), wanted);
  return parse(file.bytes(), path);
}

JsonObject JsonObject::parse(std::string_view text, const std::filesystem::path& origin) {
  if (text.size() > kMaxJsonBytes) reject_file(origin, "JSON of more than 100 MB is not read");
  auto value = std::make_shared<nlohmann::json>();
  try {
    *value = nlohmann::json::parse(quote_non_finite(text));
  } catch (const nlohmann::json::exception& error) {
    const std::string_view message = error.what();  // "[its id] its cause"
    reject_file(origin,
                fmt::format("not valid UTF-8 JSON:{:.300}", message.substr(message.find(']') + 1)));
  }
  if (!value->is_object()) reject_file(origin, "not a JSON object");
  return {value, origin, ""};
}

std::vector<std::string> JsonObject::keys() const {
  std::vector<std::string> names;
  for (const auto& item : value_->items()) names.push_back(item.key());
  return names;
}

bool JsonObject::has(const std::string& key) const {
  return value_->contains(key) && !value_->at(key).is_null();
}

bool JsonObject::is_null(const std::string& key) const {
  return value_->contains(key) && !has(key);
}

const nlohmann::json& JsonObject::at(const std::string& key) const {
  if (!has(key)) reject(key, "missing");
  return value_->at(key);
}

void JsonObject::reject(const std::string& key, const std::string& cause) const {
  reject_file(file_, fmt::format("{}{}: {}", prefix_, key, cause));
}

void JsonObject::expected(const std::string& key, const std::string& kind) const {
  const nlohmann::json& value = at(key);
  const std::string found =
      value.is_primitive() ? value.dump() : fmt::format("this {}", value.type_name());
  reject(key, fmt::format("must be {}, not {:.80}", kind, found));
}

JsonObject JsonObject::object(const std::string& key) const {
  const std::string prefix = prefix_ + key + ".";
  if (!has(key)) return {std::make_shared<nlohmann::json>(nlohmann::json::object()), file_, prefix};
  if (!at(key).is_object()) expected(key, "an object");
  return {{value_, &at(key)}, file_, prefix};
}

std::string JsonObject::text(const std::string& key,
                             const std::optional<std::string>& fallback) const {
  if (fallback && !has(key)) return *fallback;
  if (!at(key).is_string()) expected(key, "a string");
  return at(key).get<std::string>();
}

bool JsonObject::flag(const std::string& key, bool fallback) const {
  if (!has(key)) return fallback;
  if (!at(key).is_boolean()) expected(key, "true or false");
  return at(key).get<bool>();
}

double JsonObject::number(const std::string& key, std::optional<double> fallback) const {
  if (fallback && !has(key)) return *fallback;
  if (!at(key).is_number()) expected(key, "a finite number");
  return at(key).get<double>();
}

int64_t JsonObject::integer(const std::string& key, int64_t min, int64_t max,
                            std::optional<int64_t> fallback) const {
  if (fallback && !has(key)) return *fallback;
  const double value = at(key).is_number() ? number(key) : NAN;
  if (value != std::floor(value) || value < static_cast<double>(min) ||
      value > static_cast<double>(max)) {
    expected(key, fmt::format("a whole number from {} to {}", min, max));
  }
  return static_cast<int64_t>(value);
}

std::vector<int64_t> JsonObject::integers(const std::string& key, int64_t min, int64_t max) const {
  if (!has(key)) return {};
  if (!at(key).is_array()) return {integer(key, min, max)};
  std::vector<int64_t> values;
  for (const nlohmann::json& value : at(key)) {
    const auto alone = std::make_shared<nlohmann::json>(nlohmann::json::object({{key, value}}));
    values.push_back(JsonObject(alone, file_, prefix_).integer(key, min, max));
  }
  return values;
}

std::vector<std::string> JsonObject::texts(const std::string& key) const {
  std::vector<std::string> values;
  if (!has(key)) return values;
  for (const nlohmann::json& value : at(key)) {
    if (!value.is_string()) expected(key, "a list of strings");
    values.push_back(value.get<std::string>());
  }
  return values;
}

std::vector<JsonObject> JsonObject::read_list(const std::filesystem::path& path) {
  const MappedFile file(path);
  const JsonObject holder =
      parse(fmt::format(R"({{"list": {}}})",
                        file.bytes().substr(file.bytes().starts_with("\xEF\xBB\xBF") ? 3 : 0)),
            path);
  const nlohmann::json& list = holder.at("list");
  if (!list.is_array() || !std::ranges::all_of(list, &nlohmann::json::is_object))
    reject_file(path, "expected a list of objects");
  std::vector<JsonObject> objects;
  for (const nlohmann::json& each : list)
    objects.push_back({{holder.value_, &each}, path, fmt::format("{}.", objects.size())});
  return objects;
}

std::vector<double> JsonObject::numbers(const std::string& key) const {
  const auto is_finite = [](const nlohmann::json& value) {
    return value.is_number() && std::isfinite(value.get<double>());
  };
  if (!at(key).is_array() || !std::ranges::all_of(at(key), is_finite))
    expected(key, "a list of numbers");
  return at(key).get<std::vector<double>>();
}

std::vector<int64_t> JsonObject::sizes(const std::string& key) const {
  std::vector<int64_t> values;
  if (!at(key).is_array()) expected(key, "a list of sizes");
  for (const nlohmann::json& value : at(key)) {
    values.push_back(value.is_number_unsigned() ? value.get<int64_t>() : -1);
    if (values.back() < 0) expected(key, "a list of sizes");
  }
  return values;
}

std::vector<std::pair<std::string, std::string>> JsonObject::as_texts() const {
  std::vector<std::pair<std::string, std::string>> values;
  for (const std::string& key : keys()) {
    if (!has(key)) continue;
    const nlohmann::json& value = at(key);
    if (value.is_string()) {
      values.emplace_back(key, text(key));
    } else if (value.is_array() && std::ranges::all_of(value, &nlohmann::json::is_string)) {
      values.emplace_back(key, fmt::format("{}", fmt::join(texts(key), ",")));
    } else {
      values.emplace_back(key, value.is_number() ? fmt::to_string(number(key)) : value.type_name());
    }
  }
  return values;
}

bool JsonObject::equals(const std::string& key, std::string_view json) const {
  return at(key) == nlohmann::json::parse(json);
}

}  // namespace plumbline
