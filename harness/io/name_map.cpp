#include "harness/io/name_map.h"

#include <algorithm>
#include <map>

#include "harness/base/input_error.h"
#include "harness/base/rounding_names.h"
#include "harness/base/text.h"
#include "harness/io/json_object.h"
#include "harness/io/tensor_names.h"

namespace plumbline {
namespace {

constexpr std::string_view kLayerMark = "{layer}";
constexpr int64_t kNameMapVersion = 1;

const std::map<std::string, std::string_view> kShippedMaps = {
#include "shipped_name_maps.inc"
};

JsonObject find_name_map(const std::string& name) {
  if (kShippedMaps.contains(name)) return JsonObject::parse(kShippedMaps.at(name), name);
  if (std::error_code ignored; std::filesystem::exists(name, ignored))
    return JsonObject::read(name, "a name map in JSON");
  throw InputError(unknown_name("name map or file", name, shipped_name_maps()));
}

}  // namespace

std::vector<std::string> shipped_name_maps() { return keys_of(kShippedMaps); }

NameMap::NameMap(const std::string& name_or_path, const std::string& family) {
  const JsonObject file = find_name_map(name_or_path);
  if (file.integer("version", 1, INT32_MAX) > kNameMapVersion) {
    file.reject("version", "written for a later Plumbline; this one reads version 1");
  }
  if (!file.has("names")) file.reject("names", "missing");
  const std::vector<std::string> known = {"version", "names", "interleaved", "rounding",
                                          "families"};
  for (const std::string& key : file.keys()) {
    if (std::ranges::count(known, key) == 0)
      notes_.push_back(name_or_path + ": ignoring the " + unknown_name("key", key, known));
  }
  try {
    rounding_ = parse_rounding(file.text("rounding", "none"));
  } catch (const InputError& error) {
    file.reject("rounding", error.what());
  }
  std::vector<std::string> interleaved = file.texts("interleaved");
  for (const std::string& pattern : interleaved) {
    if (!file.object("names").has(pattern))
      file.reject("interleaved", "'" + pattern + "' is not among the names");
  }
  const JsonObject families = file.object("families");
  for (const std::string& listed : families.keys()) {
    if (family.empty() || !has_word(listed, family)) continue;
    const JsonObject own = families.object(listed);
    if (own.has("interleaved")) interleaved = own.texts("interleaved");
    add_rules(own, interleaved);
  }
  add_rules(file, interleaved);
}

void NameMap::add_rules(const JsonObject& section, const std::vector<std::string>& interleaved) {
  const JsonObject names = section.object("names");
  for (const std::string& pattern : names.keys()) {
    const std::string target = names.text(pattern);
    const auto has_layer = [](const std::string& name) {
      return name.find(kLayerMark) != std::string::npos;
    };
    if (has_layer(pattern) != has_layer(target)) {
      names.reject(pattern, "{layer} must be on both sides or on neither");
    }
    rules_.push_back({pattern, {target, std::ranges::count(interleaved, pattern) > 0}});
  }
}

MappedName NameMap::translate(const std::string& name) const {
  for (const auto& [pattern, target] : rules_) {
    const size_t mark = pattern.find(kLayerMark);
    if (mark == std::string::npos) {
      if (name == pattern) return target;
      continue;
    }
    if (name.compare(0, mark, pattern, 0, mark) != 0) continue;
    const std::string layer = name.substr(mark, name.find_first_not_of("0123456789", mark) - mark);
    const auto filled = [&](std::string text, const std::string& number) {
      return text.replace(text.find(kLayerMark), kLayerMark.size(), number);
    };
    if (layer.empty() || filled(pattern, layer) != name) continue;
    const size_t zeros = std::min(layer.find_first_not_of('0'), layer.size() - 1);
    return {filled(target.name, layer.substr(zeros)), target.interleaved};
  }
  return {text_model_name(name)};
}

}  // namespace plumbline
