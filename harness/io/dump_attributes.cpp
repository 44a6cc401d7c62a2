#include <fmt/format.h>

#include <cmath>

#include "harness/base/input_error.h"
#include "harness/base/rounding_names.h"
#include "harness/io/dtype_spelling.h"
#include "harness/io/dump.h"
#include "harness/io/tensor_store.h"

namespace plumbline {
namespace {

constexpr int kDumpVersion = 1;
constexpr int kMaxRanks = 1 << 10;

// safetensors' metadata are strings, so a list arrives there as Python or JSON prints it.
Rounding read_rounding(std::string text, const std::filesystem::path& path) {
  std::erase_if(text,
                [](char c) { return std::string_view("[]()'\"").find(c) != std::string::npos; });
  try {
    return parse_rounding(text);
  } catch (const InputError& error) {
    reject_file(path, error.what());
  }
}

int read_ranks(const std::string& text, const std::filesystem::path& path) {
  char* end = nullptr;
  const double ranks = std::strtod(text.c_str(), &end);
  if (*end != '\0' || !(ranks >= 1 && ranks <= kMaxRanks) || ranks != std::floor(ranks)) {
    reject_file(path, fmt::format("tensor_parallel is '{}', not a number of ranks from 1 to {}",
                                  text, kMaxRanks));
  }
  return static_cast<int>(ranks);
}

}  // namespace

DumpHeader read_dump_attributes(const std::map<std::string, std::string>& attributes,
                                const std::filesystem::path& path) {
  const auto attribute = [&](const std::string& key) {
    if (!attributes.contains(key))
      reject_file(path, "not a Plumbline dump: it has no attribute '" + key + "'");
    std::string text = attributes.at(key);
    text.erase(text.find_last_not_of(" \t\r\n") + 1);
    return text.erase(0, text.find_first_not_of(" \t\r\n"));
  };
  if (attribute("format") == "pt") reject_file(path, "it holds a model's weights, not a dump");
  if (attribute("format") != "plumbline-dump")
    reject_file(path, "its format is '" + attribute("format") + "', not 'plumbline-dump'");
  if (std::strtod(attribute("version").c_str(), nullptr) != kDumpVersion) {
    reject_file(path, fmt::format("it is a dump of version {}; this Plumbline reads version {}",
                                  attribute("version"), kDumpVersion));
  }
  const std::optional<DType> dtype = dtype_spelled(attribute("dtype"));
  if (!dtype) {
    reject_file(path,
                unknown_name("dtype", attribute("dtype"), {"float32", "float16", "bfloat16"}));
  }
  DumpHeader header{.dtype = *dtype};
  if (attributes.contains("producer")) header.producer = attribute("producer");
  if (attributes.contains("tensor_parallel"))
    header.ranks = read_ranks(attribute("tensor_parallel"), path);
  if (header.ranks > 1) header.rounding = header.rounding | kRankRounding;
  if (attributes.contains("rounding")) header.rounding = read_rounding(attribute("rounding"), path);
  return header;
}

}  // namespace plumbline
