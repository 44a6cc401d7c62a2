#include "harness/sweep/journal.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "harness/base/input_error.h"
#include "harness/sweep/json.h"
#include "harness/sweep/result_file.h"

namespace plumbline {
namespace {

[[noreturn]] void fail_on_journal(const std::filesystem::path& path) {
  throw InputError(fmt::format("cannot write {}: {}", path.string(), std::strerror(errno)));
}

struct stat status_of(int descriptor) {
  struct stat status {};
  fstat(descriptor, &status);
  return status;
}

// `text` is whole lines. The first is a result of its own, with the cases carried over so far.
RunResult parse_journal(std::string_view text, const std::string& source) {
  size_t end = text.find('\n');
  RunResult run = parse_result(text.substr(0, end), source);
  for (size_t begin = end + 1; begin < text.size(); begin = end + 1) {
    end = text.find('\n', begin);
    try {
      for (const ResultJson& entry : ResultJson::parse(text.substr(begin, end - begin))) {
        run.cases.push_back(entry);
      }
    } catch (const std::exception& error) {
      throw InputError(fmt::format("{} is damaged: {}", source, error.what()));
    }
  }
  return run;
}

}  // namespace

Journal::Journal(const std::filesystem::path& result) : result_(result), path_(journal_of(result)) {
  while (true) {
    descriptor_ = open(path_.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (descriptor_ < 0) fail_on_journal(path_);
    // Some cluster file systems have no locks; there the run goes on without one.
    if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      close(descriptor_);
      throw InputError(fmt::format("another run is writing {}", result.string()));
    }
    if (status_of(descriptor_).st_nlink > 0) return;
    close(descriptor_);  // its last owner discarded it between the open and the lock
  }
}

Journal::~Journal() {
  if (status_of(descriptor_).st_size == 0) discard();
  close(descriptor_);
}

std::vector<CaseResult> Journal::begin(const RunContext& context, bool resume) {
  RunResult earlier{context};
  // A kill or a full disk can leave part of a line at the end.
  std::string text = resume ? read_whole_file(path_) : "";
  text.resize(text.rfind('\n') + 1);
  if (!text.empty()) {
    earlier = parse_journal(text, path_);
  } else if (resume && std::filesystem::exists(result_)) {
    earlier = parse_result(read_whole_file(result_), result_);
  }
  if (earlier.context.sweep_id != context.sweep_id ||
      earlier.context.shard.index != context.shard.index ||
      earlier.context.shard.count != context.shard.count) {
    throw InputError(fmt::format(
        "cannot resume {}: its cases, back ends, seed, shard or build differ (it was: {})",
        result_.string(), earlier.context.command));
  }
  if (earlier.context.hardware() != context.hardware()) {
    throw InputError(fmt::format("cannot resume {}: it was begun on {}, and this is {}",
                                 result_.string(), earlier.context.hardware(), context.hardware()));
  }
  if (ftruncate(descriptor_, std::ssize(text)) != 0) fail_on_journal(path_);
  if (text.empty()) write_line(compact_result_json({context, earlier.cases}));
  return earlier.cases;
}

void Journal::append(const std::vector<CaseResult>& results) { write_line(json_text(results)); }

void Journal::discard() {
  if (status_of(descriptor_).st_nlink > 0) unlink(path_.c_str());
}

void Journal::write_line(const std::string& line) {
  const std::string text = line + '\n';
  for (size_t written = 0; written < text.size();) {
    const ssize_t count = write(descriptor_, text.data() + written, text.size() - written);
    if (count < 0) fail_on_journal(path_);
    written += count;
  }
  if (fdatasync(descriptor_) != 0) fail_on_journal(path_);
}

}  // namespace plumbline
