#pragma once

// The JSON of results, for the files of this folder only: nlohmann/json is slow to compile.

#include <nlohmann/json.hpp>
#include <string>

#include "harness/sweep/results.h"

namespace plumbline {

using ResultJson = nlohmann::ordered_json;

inline constexpr int kResultVersion = 1;

// Bytes that are not UTF-8, as in a plugin's name, become U+FFFD.
std::string json_text(const ResultJson& json, int indent = -1);

// Refuses deep nesting. `long_list` is the key of a list of many objects, and the value of
// `unwanted` is dropped.
ResultJson parse_stored_json(std::string_view text, const std::string& long_list,
                             const std::string& unwanted = "");

// The `verdict` of a command that judges, which follows its exit code.
inline const char* verdict_word(bool failed, const std::optional<std::string>& shortfall) {
  return failed ? "fail" : shortfall ? "not_judged" : "pass";
}

namespace emulator {
void to_json(ResultJson& json, const KernelCounts& counts);
void from_json(const ResultJson& json, KernelCounts& counts);
}  // namespace emulator

void to_json(ResultJson& json, const Case& c);
void from_json(const ResultJson& json, Case& c);
void to_json(ResultJson& json, const Judgement& judgement);
void to_json(ResultJson& json, const CaseResult& result);
void from_json(const ResultJson& json, CaseResult& result);
void to_json(ResultJson& json, const RunContext& context);
void from_json(const ResultJson& json, RunContext& context);

}  // namespace plumbline
