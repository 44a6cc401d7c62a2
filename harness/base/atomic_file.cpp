#include "harness/base/atomic_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <fstream>
#include <optional>
#include <random>
#include <system_error>

#include "harness/base/input_error.h"

namespace plumbline {
namespace {

[[noreturn]] void fail_to_write(const std::filesystem::path& path, int error) {
  throw InputError(fmt::format("cannot write {}: {}", path.string(), std::strerror(error)));
}

constexpr std::array kEndingSignals = {SIGHUP, SIGINT, SIGTERM};

// While it lives, a signal that would end the process removes the file first. One at a time.
class RemovedOnSignal {
 public:
  explicit RemovedOnSignal(const char* path) {
    doomed = path;
    for (const int signal : kEndingSignals) replace_handler(signal, SIG_DFL, remove_and_end);
  }
  RemovedOnSignal(const RemovedOnSignal&) = delete;
  RemovedOnSignal& operator=(const RemovedOnSignal&) = delete;
  ~RemovedOnSignal() {
    for (const int signal : kEndingSignals) replace_handler(signal, remove_and_end, SIG_DFL);
  }

 private:
  static void replace_handler(int signal, sighandler_t from, sighandler_t to) {
    struct sigaction action {};
    if (sigaction(signal, nullptr, &action) != 0 || action.sa_handler != from) return;
    action.sa_handler = to;
    sigaction(signal, &action, nullptr);
  }

  static void remove_and_end(int signal) {
    unlink(doomed);
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }

  static inline std::atomic<const char*> doomed = nullptr;
};

// A new file beside the target, removed unless it is committed.
class PendingFile {
 public:
  explicit PendingFile(const std::filesystem::path& path) : shown_(path) {
    std::error_code error;
    target_ = std::filesystem::weakly_canonical(std::filesystem::absolute(path, error), error);
    if (!error) std::filesystem::create_directories(target_.parent_path(), error);
    if (error) fail_to_write(shown_, error.value());
    if (!target_.has_filename() || std::filesystem::is_directory(target_, error)) {
      fail_to_write(shown_, EISDIR);
    }
    path_ = target_.parent_path() /
            fmt::format(".plumbline-{}-{:08x}.tmp", getpid(), std::random_device{}());
    cleanup_.emplace(path_.c_str());
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor_ < 0) fail_to_write(shown_, errno);
  }
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile() {
    close(descriptor_);
    unlink(path_.c_str());
  }

  const std::filesystem::path& path() const { return path_; }

  void commit() const {
    if (fsync(descriptor_) != 0 || rename(path_.c_str(), target_.c_str()) != 0) {
      fail_to_write(shown_, errno);
    }
  }

 private:
  std::filesystem::path shown_;
  std::filesystem::path target_;
  std::filesystem::path path_;
  std::optional<RemovedOnSignal> cleanup_;
  int descriptor_ = -1;
};

}  // namespace

bool is_special_file(const std::filesystem::path& path) {
  std::error_code ignored;
  const std::string name = path;
  // A descriptor may lead to a regular file, which the shell has open.
  return name == "/dev/stdout" || name == "/dev/stderr" || name.starts_with("/dev/fd/") ||
         std::filesystem::is_other(path, ignored);
}

void fill_atomically(const std::filesystem::path& path,
                     const std::function<void(const std::filesystem::path&)>& fill) {
  if (is_special_file(path)) return fill(path);
  const PendingFile pending(path);
  fill(pending.path());
  pending.commit();
}

void write_atomically(const std::filesystem::path& path, std::string_view content) {
  write_pieces_atomically(path, {&content, 1});
}

void write_pieces_atomically(const std::filesystem::path& path,
                             std::span<const std::string_view> pieces) {
  fill_atomically(path, [&](const std::filesystem::path& temporary) {
    std::ofstream file(temporary, std::ios::binary | std::ios::app);
    for (const std::string_view piece : pieces) file << piece;
    file.close();
    if (!file) fail_to_write(path, errno);
  });
}

void require_writable(const std::filesystem::path& path) {
  if (!is_special_file(path)) const PendingFile trial(path);
}

}  // namespace plumbline
