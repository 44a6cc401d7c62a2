#pragma once

#include <filesystem>
#include <vector>

#include "harness/sweep/results.h"

namespace plumbline {

// Joins the shards of one sweep, with its cases back in their order. Throws InputError naming every
// shard that is missing, unfinished or given twice, and any file that is from another sweep.
RunResult merge_shards(const std::vector<std::filesystem::path>& files);

}  // namespace plumbline
