#include "harness/suites/suite.h"

#include <fmt/format.h>
#include <toml++/toml.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "harness/base/input_error.h"
#include "harness/cases/workload_spec.h"
#include "harness/io/file_kind.h"

namespace plumbline {
namespace {

constexpr int64_t kSuiteVersion = 1;
constexpr uintmax_t kMaxSuiteBytes = 1 << 20;

// Past the string or the comment that starts at `at`, or else past that one character.
size_t skip_toml_item(std::string_view text, size_t at) {
  const char first = text[at];
  if (first == '#') return std::min(text.find('\n', at), text.size());
  if (first != '"' && first != '\'') return at + 1;
  const bool multiline = text.substr(at, 3) == std::string(3, first);
  const std::string quotes(multiline ? 3 : 1, first);
  for (at += quotes.size(); at < text.size() && text.substr(at, quotes.size()) != quotes; ++at) {
    if (first == '"' && text[at] == '\\') ++at;
  }
  // Up to two more quotes before the closing three belong to the string.
  return multiline ? std::min(text.find_first_not_of(first, at), text.size()) : at + 1;
}

// toml++ limits the nesting of values, but recurses through a dotted key of any length.
void refuse_deep_keys(std::string_view text, const std::string& source) {
  constexpr int kMostKeyParts = 8;
  int parts = 1;
  for (size_t at = 0; at < text.size(); at = skip_toml_item(text, at)) {
    if (text[at] == '\n' || text[at] == '=' || text[at] == ',') parts = 1;
    if (text[at] == '.' && ++parts > kMostKeyParts) {
      throw InputError(fmt::format("{}:{}: a dotted key has more than {} parts", source,
                                   1 + std::ranges::count(text.substr(0, at), '\n'),
                                   kMostKeyParts));
    }
  }
}

class SuiteParser {
 public:
  Suite parse(std::string_view text, const std::string& source) {
    refuse_deep_keys(text, source);
    try {
      root_ = toml::parse(text);
      return read_suite(source);
    } catch (const toml::parse_error& error) {
      throw InputError(
          fmt::format("{}:{}: {}", source, error.source().begin.line, error.description()));
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}:{}: {}", source, line_, error.what()));
    }
  }

 private:
  // Remembers the line being read, for messages.
  const toml::node& at(const toml::node& node) {
    line_ = node.source().begin.line;
    return node;
  }

  std::string text_of(std::string_view key, const std::string& fallback) {
    const toml::node* node = root_.get(key);
    if (node == nullptr) return fallback;
    if (!at(*node).is_string()) throw InputError(fmt::format("'{}' must be text", key));
    return std::string(trimmed(node->as_string()->get()));
  }

  void check_header() {
    if (root_.empty()) throw InputError("the file is empty");
    const toml::node* version = root_.get("version");
    if (version == nullptr) throw InputError("'version = 1' is missing");
    if (at(*version).value<int64_t>() != kSuiteVersion) {
      throw InputError(fmt::format("'version' must be the number {}: this release reads no other",
                                   kSuiteVersion));
    }
    const std::vector<std::string> known = {"version", "name", "summary", "workload",
                                            "model",   "axes", "sweep"};
    for (const auto& [key, node] : root_) {
      at(node);
      if (std::ranges::count(known, key.str()) == 0) {
        throw InputError(unknown_name("key", key.str(), known));
      }
    }
    if (!root_.contains("workload")) throw InputError("'workload' is missing");
  }

  std::vector<AxisValue> read_values(const AxisSpec& axis, const toml::node& node) {
    if (const toml::array* list = node.as_array()) {
      if (list->empty()) throw InputError(fmt::format("{}: no value given", axis.name));
      std::vector<AxisValue> values;
      for (const toml::node& item : *list) {
        const std::vector<AxisValue> more = read_values(axis, at(item));
        values.insert(values.end(), more.begin(), more.end());
        if (std::ssize(values) > kMaxCases) throw InputError(axis.name + ": too many values");
      }
      return values;
    }
    if (const auto* text = node.as_string()) {
      const AxisSpec* followed = find_axis(*workload_, trimmed(text->get()));
      if (axis.choices.empty() && followed != nullptr && followed->choices.empty()) {
        return {followed->name};
      }
      return parse_axis_values(axis, text->get());
    }
    if (!node.is_number()) {
      throw InputError(fmt::format("{}: expected a number, text or a list", axis.name));
    }
    return parse_axis_values(axis, fmt::format("{}", node.value_or(0x1p63)));
  }

  Axes read_axes(const toml::node& node, Axes axes) {
    if (!at(node).is_table()) throw InputError("expected a table of axes");
    for (const auto& [key, value] : *node.as_table()) {
      at(value);
      const AxisSpec* axis = find_axis(*workload_, key.str());
      if (axis == nullptr)
        throw InputError(unknown_name("axis", key.str(), axis_names(*workload_)));
      axes[axis->name] = read_values(*axis, value);
    }
    return axes;
  }

  Axes read_model() {
    const std::string model = text_of("model", "");
    if (model.empty()) return {};
    if (!presets().contains(model)) {
      throw InputError(unknown_name("preset", model, keys_of(presets())));
    }
    Axes axes;
    for (const auto& [axis, value] : presets().at(model)) {
      if (find_axis(*workload_, axis) != nullptr) axes[axis] = {value};
    }
    return axes;
  }

  Suite read_suite(const std::string& source) {
    check_header();
    Suite suite{.name = text_of("name", std::filesystem::path(source).stem()),
                .source = source,
                .summary = text_of("summary", ""),
                .workload = text_of("workload", "")};
    workload_ = &workload_spec(suite.workload);
    Axes shared = read_model();
    if (const toml::node* axes = root_.get("axes")) shared = read_axes(*axes, shared);

    const toml::node* sweeps = root_.get("sweep");
    if (sweeps == nullptr) {
      suite.sweeps = {shared};
    } else if (sweeps->is_array_of_tables()) {
      for (const toml::node& sweep : *sweeps->as_array()) {
        suite.sweeps.push_back(read_axes(sweep, shared));
      }
    } else {
      suite.sweeps = {read_axes(*sweeps, shared)};
    }
    return suite;
  }

  toml::table root_;
  const WorkloadSpec* workload_ = nullptr;
  toml::source_index line_ = 1;
};

Suite load_suite_file(const std::string& path) {
  std::error_code error;
  const uintmax_t bytes = std::filesystem::file_size(path, error);
  std::ifstream file(path, std::ios::binary);
  if (error || !file) {
    throw InputError(fmt::format("cannot read the suite {}: {}", path,
                                 error ? error.message() : "Permission denied"));
  }
  std::string text(std::min(bytes, kMaxSuiteBytes), '\0');
  file.read(text.data(), std::ssize(text));
  if (binary_kind(text) || text.starts_with('{')) reject_kind(path, text, "a suite in TOML");
  if (bytes > kMaxSuiteBytes) throw InputError(fmt::format("{}: a suite is 1 MiB at most", path));
  return parse_suite(text, path);
}

}  // namespace

const std::map<std::string, std::string_view>& built_in_suites() {
  static const std::map<std::string, std::string_view> suites = {
#include "built_in_suites.inc"
  };
  return suites;
}

const std::map<std::string, Geometry>& presets() {
  static const std::map<std::string, Geometry> all = [] {
    const toml::table root = toml::parse(std::string_view(
#include "built_in_presets.inc"
        ));
    std::map<std::string, Geometry> read;
    for (const auto& [name, preset] : root) {
      for (const auto& [axis, value] : *preset.as_table()) {
        read[std::string(name.str())][std::string(axis.str())] =
            value.is_string() ? AxisValue(value.as_string()->get())
                              : AxisValue(value.as_integer()->get());
      }
    }
    return read;
  }();
  return all;
}

Suite parse_suite(std::string_view toml, const std::string& source) {
  return SuiteParser().parse(toml, source);
}

std::vector<Suite> load_suites(const std::string& name) {
  std::vector<Suite> suites;
  for (const auto& [built_in, text] : built_in_suites()) {
    if (name == "all" || name == built_in) suites.push_back(parse_suite(text, built_in));
  }
  if (!suites.empty()) return suites;
  std::error_code ignored;
  if (name.find_first_of("/.") == std::string::npos && !std::filesystem::exists(name, ignored)) {
    std::vector<std::string> known = keys_of(built_in_suites());
    known.emplace_back("all");
    throw InputError(unknown_name("suite", name, known));
  }
  return {load_suite_file(name)};
}

}  // namespace plumbline
