#include "harness/history/history.h"

#include <fmt/format.h>
#include <sqlite3.h>

#include <algorithm>
#include <map>

#include "harness/base/atomic_file.h"
#include "harness/base/input_error.h"
#include "harness/io/file_kind.h"
#include "harness/io/tensor_store.h"
#include "harness/sweep/result_file.h"

namespace plumbline {
namespace {

constexpr int64_t kHistoryVersion = 1;
constexpr int64_t kApplicationId = 0x504c4d42;  // "PLMB"
constexpr int kLockWaitMilliseconds = 60'000;

std::string column_text(sqlite3_stmt* row, int column) {
  const unsigned char* text = sqlite3_column_text(row, column);
  return text == nullptr ? "" : reinterpret_cast<const char*>(text);
}

}  // namespace

History::History(const std::filesystem::path& path, bool create) : path_(path) {
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) {
    if (!create) throw InputError(fmt::format("{}: no such file; --add starts a history", path_));
    require_writable(path);
  }
  sqlite3* database = nullptr;
  // Absolute, so that no name means a URI or a database in memory.
  const int status = sqlite3_open(std::filesystem::absolute(path).c_str(), &database);
  database_.reset(database, sqlite3_close);
  if (status != SQLITE_OK) throw InputError(path_ + ": " + sqlite3_errstr(status));
  sqlite3_busy_timeout(database, kLockWaitMilliseconds);
  prepare_schema(create);
}

void History::prepare_schema(bool create) {
  query(create ? "BEGIN IMMEDIATE" : "BEGIN");
  if (number("SELECT count(*) FROM sqlite_master") == 0) {
    // Where a first writer was killed early, a reader sees tables that are empty and not kept.
    const char* schema = create ? "main" : "temp";
    query(
        fmt::format("CREATE TABLE {}.runs (id INTEGER PRIMARY KEY, run_id TEXT UNIQUE, date TEXT,"
                    " commit_id TEXT, machine TEXT, passed INTEGER, result TEXT)",
                    schema));
    query(
        fmt::format("CREATE TABLE {}.cases (run INTEGER REFERENCES runs, name TEXT, status TEXT,"
                    " median_s REAL, roofline_fraction REAL, error_over_budget REAL,"
                    " PRIMARY KEY (run, name))",
                    schema));
    query(fmt::format("PRAGMA {}.application_id = {}", schema, kApplicationId));
    query(fmt::format("PRAGMA {}.user_version = {}", schema, kHistoryVersion));
  } else if (number("PRAGMA application_id") != kApplicationId) {
    throw InputError(path_ + ": an SQLite database, but not a Plumbline history");
  } else if (const int64_t version = number("PRAGMA user_version"); version != kHistoryVersion) {
    throw InputError(fmt::format("{}: it is of version {}, and this release reads version {} only",
                                 path_, version, kHistoryVersion));
  }
  query("COMMIT");
}

void History::query(const std::string& sql, const std::vector<Value>& values,
                    const std::function<void(sqlite3_stmt*)>& each_row) {
  sqlite3_stmt* statement = nullptr;
  int status = sqlite3_prepare_v2(database_.get(), sql.c_str(), -1, &statement, nullptr);
  const std::shared_ptr<sqlite3_stmt> release(statement, sqlite3_finalize);
  for (int i = 0; i < std::ssize(values) && status == SQLITE_OK; ++i) {
    if (const auto* text = std::get_if<std::string>(&values[i])) {
      status = sqlite3_bind_text64(statement, i + 1, text->data(), text->size(), SQLITE_STATIC,
                                   SQLITE_UTF8);
    } else if (const auto* real = std::get_if<double>(&values[i])) {
      status = sqlite3_bind_double(statement, i + 1, *real);
    } else {
      status = sqlite3_bind_int64(statement, i + 1, std::get<int64_t>(values[i]));
    }
  }
  if (status == SQLITE_OK) {
    while ((status = sqlite3_step(statement)) == SQLITE_ROW) {
      if (each_row) each_row(statement);
    }
  }
  if (status == SQLITE_NOTADB) reject_kind(path_, MappedFile(path_).bytes(), "a database of runs");
  if (status != SQLITE_DONE) throw InputError(path_ + ": " + sqlite3_errmsg(database_.get()));
}

int64_t History::number(const char* sql, const std::vector<Value>& values) {
  int64_t value = 0;
  query(sql, values, [&](sqlite3_stmt* row) { value = sqlite3_column_int64(row, 0); });
  return value;
}

int64_t History::add(const RunResult& run, const StoredRun& label) {
  const std::string json = compact_result_json(run);
  const std::string key =
      fmt::format("{}-{:016x}", run.context.run_id,
                  std::hash<std::string>{}(json + label.commit + label.machine));
  query("BEGIN IMMEDIATE");
  int64_t id = number("SELECT id FROM runs WHERE run_id = ?", {key});
  if (id == 0) {
    query("INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?)",
          {key, label.date, label.commit, label.machine, int64_t{label.passed}, json});
    id = sqlite3_last_insert_rowid(database_.get());
    constexpr double kNull = std::numeric_limits<double>::quiet_NaN();  // as SQLite stores it
    for (const CaseResult& result : run.cases) {
      query("INSERT OR REPLACE INTO cases VALUES (?, ?, ?, ?, ?, ?)",
            {id, result.name(), name_of(result.status),
             result.timing ? result.timing->median_s : kNull,
             result.timing ? result.timing->roofline_fraction : kNull,
             result.error_over_budget.value_or(kNull)});
    }
  }
  query("COMMIT");
  return id;
}

std::vector<StoredRun> History::runs(const std::string& machine, int64_t limit, bool good_only) {
  std::vector<StoredRun> runs;
  query(
      "SELECT id, date, commit_id, machine, passed FROM runs"
      " WHERE (?1 = '' OR machine = ?1) AND passed >= ?2 ORDER BY date DESC, id DESC LIMIT ?3",
      {machine, int64_t{good_only}, limit}, [&](sqlite3_stmt* row) {
        runs.push_back({sqlite3_column_int64(row, 0), column_text(row, 1), column_text(row, 2),
                        column_text(row, 3), sqlite3_column_int(row, 4) != 0});
      });
  std::ranges::reverse(runs);
  return runs;
}

std::optional<StoredRun> History::last_good(const std::string& machine) {
  const std::vector<StoredRun> good = runs(machine, 1, true);
  return good.empty() ? std::nullopt : std::optional(good.front());
}

std::vector<Trend> History::trends(const std::vector<StoredRun>& runs) {
  std::vector<Trend> trends;
  std::map<std::string, size_t> places;
  for (const StoredRun& run : runs) {
    query(
        "SELECT name, status, median_s, roofline_fraction FROM cases"
        " WHERE run = ? AND name NOT LIKE '%@baseline' ORDER BY rowid",
        {run.id}, [&](sqlite3_stmt* row) {
          const std::string name = column_text(row, 0);
          const auto [place, fresh] = places.emplace(run.machine + '\n' + name, trends.size());
          if (fresh) trends.push_back({name});
          trends[place->second].points.push_back({run, column_text(row, 1),
                                                  sqlite3_column_double(row, 2),
                                                  sqlite3_column_double(row, 3)});
        });
  }
  return trends;
}

RunResult History::result(int64_t id) {
  std::string json;
  query("SELECT result FROM runs WHERE id = ?", {id},
        [&](sqlite3_stmt* row) { json = column_text(row, 0); });
  if (json.empty()) throw InputError(fmt::format("{}: there is no run {}", path_, id));
  return parse_result(json, fmt::format("{}, run {}", path_, id));
}

}  // namespace plumbline
