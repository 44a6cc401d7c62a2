#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "harness/sweep/results.h"

struct sqlite3;
struct sqlite3_stmt;

namespace plumbline {

struct StoredRun {
  int64_t id = 0;
  std::string date;
  std::string commit;
  std::string machine;
  bool passed = false;
};

struct TrendPoint {
  StoredRun run;
  std::string status;
  double median_s = 0;  // 0 without a time
  double roofline_fraction = 0;
};

// One case on one back end and machine, oldest first.
struct Trend {
  std::string name;
  std::vector<TrendPoint> points;
};

// Runs in one SQLite file. A run is added in one transaction, and writers wait for each other.
// Every failure is an InputError that names the file.
class History {
 public:
  History(const std::filesystem::path& path, bool create);

  // Returns the run's id. Adding a run again changes nothing.
  int64_t add(const RunResult& run, const StoredRun& label);

  // The latest `limit` runs, oldest first. An empty `machine` means all of them.
  std::vector<StoredRun> runs(const std::string& machine, int64_t limit, bool good_only = false);
  std::optional<StoredRun> last_good(const std::string& machine);
  std::vector<Trend> trends(const std::vector<StoredRun>& runs);
  RunResult result(int64_t id);

 private:
  using Value = std::variant<int64_t, double, std::string>;

  void query(const std::string& sql, const std::vector<Value>& values = {},
             const std::function<void(sqlite3_stmt*)>& each_row = {});
  int64_t number(const char* sql, const std::vector<Value>& values = {});
  void prepare_schema(bool create);

  std::string path_;
  std::shared_ptr<sqlite3> database_;
};

struct Step {
  std::string name;  // of the case
  StoredRun before;
  StoredRun began;
  std::string change;     // "slower", "faster", or the status that the case turned to
  double time_ratio = 1;  // after over before
};

// Where a case's status changed, or its share of the roof and its time moved to a new level and
// stayed there for two runs at least. One odd run is not a step.
std::vector<Step> find_steps(const Trend& trend);

std::string history_json(const std::vector<StoredRun>& runs, const std::vector<Step>& steps);

}  // namespace plumbline
