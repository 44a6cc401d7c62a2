#pragma once

#include <filesystem>
#include <vector>

#include "harness/sweep/results.h"

namespace plumbline {

// Saves each case as it finishes, in RESULT.journal: a line of JSON for the context, then one for
// each case. Appending costs the same however long the run, and leaves an earlier RESULT alone.
class Journal {
 public:
  // Throws InputError if another run is writing the same result.
  explicit Journal(const std::filesystem::path& result);
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;
  ~Journal();

  // Starts afresh, or with `resume` returns what an earlier run of the same sweep finished, from
  // its journal or else its result. Throws InputError if that was another sweep.
  std::vector<CaseResult> begin(const RunContext& context, bool resume);
  // All the back ends of one case.
  void append(const std::vector<CaseResult>& results);
  // Once the result holds everything that the journal does.
  void discard();

 private:
  void write_line(const std::string& line);

  std::filesystem::path result_;
  std::filesystem::path path_;
  int descriptor_ = -1;
};

}  // namespace plumbline
