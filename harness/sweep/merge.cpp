#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "harness/base/input_error.h"
#include "harness/sweep/result_file.h"

namespace plumbline {
namespace {

class ShardJoiner {
 public:
  void add(const std::string& file, RunResult shard) {
    const RunContext& context = shard.context;
    if (sources_.empty()) merged_.context = context;
    const RunContext& first = merged_.context;
    if (context.timed && context.threads != first.threads) {
      complain(fmt::format("{} ran on {} threads, but {} on {}, so their times do not compare",
                           file, context.threads, sources_.begin()->second, first.threads));
    }
    if (context.sweep_id != first.sweep_id || context.shard.count != first.shard.count) {
      complain(fmt::format("{} is from another sweep than {}", file, sources_.begin()->second));
      return;
    }
    if (const auto [earlier, fresh] = sources_.emplace(context.shard.index, file); !fresh) {
      complain(fmt::format("shard {} is doubled: {} and {}", label(context.shard.index),
                           earlier->second, file));
      return;
    }
    if (!context.complete) {
      complain(fmt::format("shard {} is unfinished: {} needs --resume", label(context.shard.index),
                           file));
    }
    hosts_.insert(context.host_name);
    cpus_.insert(context.cpu);
    devices_.insert(context.devices.begin(), context.devices.end());
    for (CaseResult& result : shard.cases) {
      if (!names_.insert(result.name()).second) {
        complain(fmt::format("{}: the case {} is doubled", file, result.name()));
      }
      merged_.cases.push_back(std::move(result));
    }
  }

  void complain(const std::string& problem) { problems_.push_back(problem); }

  RunResult finish() {
    RunContext& context = merged_.context;
    for (int64_t index = 1; index <= context.shard.count && !sources_.empty(); ++index) {
      if (!sources_.contains(index)) complain(fmt::format("shard {} is missing", label(index)));
    }
    if (!problems_.empty()) {
      throw InputError(fmt::format("cannot merge: {}", fmt::join(problems_, "; ")));
    }
    // Shards from unlike nodes then show as other hardware than a run on any one of them.
    context.host_name = fmt::format("{}", fmt::join(hosts_, ", "));
    context.cpu = fmt::format("{}", fmt::join(cpus_, " and "));
    if (devices_.size() > context.devices.size()) {
      context.devices.assign(devices_.begin(), devices_.end());
    }
    context.shard = {};
    std::ranges::stable_sort(merged_.cases, {}, &CaseResult::index);
    return std::move(merged_);
  }

 private:
  std::string label(int64_t index) const {
    return fmt::format("{}/{}", index, merged_.context.shard.count);
  }

  RunResult merged_;
  std::map<int64_t, std::string> sources_;
  std::set<std::string> names_;
  std::set<std::string> hosts_;
  std::set<std::string> cpus_;
  std::set<std::string> devices_;
  std::vector<std::string> problems_;
};

}  // namespace

RunResult merge_shards(const std::vector<std::filesystem::path>& files) {
  ShardJoiner joiner;
  for (const std::filesystem::path& file : files) {
    try {
      joiner.add(file, read_result(file));
    } catch (const InputError& error) {
      joiner.complain(error.what());
    }
  }
  return joiner.finish();
}

}  // namespace plumbline
