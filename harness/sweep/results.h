#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "harness/backends/device.h"
#include "harness/cases/case.h"
#include "harness/suites/selection.h"
#include "harness/sweep/statistics.h"

namespace plumbline {

enum class Status : uint8_t { passed, wrong, unsupported, errored };
inline constexpr std::array<std::string_view, 4> kStatusNames = {"passed", "wrong", "unsupported",
                                                                 "errored"};
inline std::string name_of(Status status) {
  return std::string(kStatusNames[static_cast<size_t>(status)]);
}

// From an older measurement to a newer. `broken` and `less_accurate` are about the numbers.
enum class Change : uint8_t { same, faster, inconclusive, slower, less_accurate, broken };
inline constexpr std::array<std::string_view, 6> kChangeNames = {
    "same", "faster", "inconclusive", "slower", "less_accurate", "broken"};
inline std::string name_of(Change change) {
  return std::string(kChangeNames[static_cast<size_t>(change)]);
}
inline bool is_regression(Change change) { return change >= Change::slower; }

struct Judgement {
  Change change = Change::inconclusive;
  std::string reason;
  std::optional<Ratio> time_ratio;  // new over old
  int64_t measurements = 1;
};

struct OpResult {
  std::string name;
  std::string kernel;
  double median_s = 0;
  double flops = 0;
  double bytes = 0;
};

// The roofs as measured in a case's own rounds.
struct Roofs {
  std::string memory;  // "read" or "copy"
  double bytes_per_s = 0;
  double flops_per_s = 0;

  bool known() const { return bytes_per_s > 0 && flops_per_s > 0; }
  // The least time that this work can take.
  double seconds_for(double flops, double bytes) const;
};

struct Timing {
  double median_s = 0;
  double spread = 0;              // interquartile range over the median
  std::vector<double> samples_s;  // per call, one for each round
  int64_t calls_per_sample = 1;
  Roofs roofs;
  std::string bound;  // "memory" or "compute"
  double roofline_fraction = 0;
  std::vector<std::string> flags;  // see flag_explanations
  std::vector<OpResult> ops;
  // Of a layer split among ranks: the sum of its other ops' times, and of its all-reduces'.
  std::optional<double> compute_s, communication_s;
  std::string speedup_over;  // the case's first timed back end
  std::optional<Ratio> speedup;

  bool flagged(std::string_view flag) const;
};

// One case on one back end.
struct CaseResult {
  Case spec;
  int64_t index = 0;  // of the case in the whole sweep, all shards counted
  std::string backend;
  bool peer = false;  // a peer or a baseline
  std::string device;
  std::string kernel;
  Status status = Status::errored;
  std::string reason;
  std::vector<std::string> causes;
  std::optional<double> error_over_budget;
  // See Coverage. Absent where nothing ran.
  std::optional<int64_t> rows, judged_rows, screened_rows;
  std::string rounding;
  std::optional<bool> batch_invariant;  // where `bench check` tested it
  std::string replay;  // of a failed check: the smallest case that fails too, for --case
  double flops = 0;
  double bytes = 0;
  int64_t state_bytes = 0;
  std::optional<double> cache_error;  // see Workload
  std::optional<Timing> timing;
  std::vector<KernelCounts> counts;  // of a sweep on the emulator
  std::optional<Judgement> gate;     // against --baseline

  // What identifies it from run to run: the case's name, then "/backend:cpu".
  std::string name() const;
  // Whether it makes the exit code 1.
  bool fails() const;
};

struct RunContext {
  std::string run_id;
  std::string date;  // UTC, ISO 8601
  std::string command;
  bool timed = true;  // false for `bench check`
  std::string host_name;
  std::string cpu;
  int64_t num_cpus = 0;
  int64_t threads = 0;
  std::vector<std::string> devices;
  std::vector<std::string> backends;
  // For each --backend or --plugin, its back ends that are not peers. One of them must run a case.
  std::map<std::string, std::vector<std::string>> asked_for;
  std::string compiler;
  std::string version;
  std::string commit;
  uint64_t seed = 0;
  std::string sweep_id;  // equal for runs that may be merged or resumed
  Shard shard;
  bool complete = true;  // false if the run was stopped early

  // "AMD EPYC, 2 threads": runs whose times can be compared have the same.
  std::string hardware() const;
};

struct RunResult {
  RunContext context;
  std::vector<CaseResult> cases;

  int64_t count(Status status) const;
  bool fails() const;
  // What was asked for and not judged. A run with any is no pass, even if no case fails.
  std::optional<std::string> shortfall() const;
};

}  // namespace plumbline
