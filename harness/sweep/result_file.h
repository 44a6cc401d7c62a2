#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "harness/sweep/results.h"

namespace plumbline {

// A Google Benchmark JSON file with two more keys, `plumbline_version` and `cases`.
std::string result_json(const RunResult& run);

// The same on one line and without `benchmarks`, which can be made again from `cases`.
std::string compact_result_json(const RunResult& run);

// As a case's `counts`.
std::string counts_json(const std::vector<KernelCounts>& counts);

// Throws InputError naming `source` and the cause.
RunResult parse_result(std::string_view text, const std::string& source);

// Where a run saves its cases until it writes `result`.
std::filesystem::path journal_of(const std::filesystem::path& result);

// Reads a result file, or the results.json in a folder. Refuses one that a later run has begun to
// replace, since it says nothing of that run.
RunResult read_result(const std::filesystem::path& path);

// A whole file, of 1 GiB at most. Throws InputError with the cause.
std::string read_whole_file(const std::filesystem::path& path);

// Joins the shards of one sweep, with its cases back in their order. Throws InputError naming every
// shard that is missing, unfinished or given twice, and any file that is from another sweep.
RunResult merge_shards(const std::vector<std::filesystem::path>& files);

}  // namespace plumbline
