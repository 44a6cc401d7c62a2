#pragma once

#include <sys/types.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace plumbline {

// A worker finds its socket and its pulse under these descriptors. Messages are lines of JSON.
inline constexpr int kWorkerSocket = 3;
inline constexpr int kWorkerPulse = 4;

// Shared memory, because a message before each sample would wake the supervisor during it.
struct Pulse {
  std::atomic<uint64_t> beats;
  std::atomic<int> backend;
  std::atomic<int64_t> call;          // of that back end, where a worker counts them
  std::atomic<double> least_timeout;  // in seconds, of the work in hand
};

// Importing PyTorch from a cold disk is slow, whatever the kernels' own timeout.
inline constexpr double kLeastStartSeconds = 120;

// In a worker: takes over its descriptors. Throws InputError if no supervisor started this process.
Pulse& join_supervisor();
// In a worker. Empty once the supervisor has hung up.
std::string receive_request();
// False if the other side has gone.
bool send_line(int socket, const std::string& line);

// The worker died or hung. The message says how.
class WorkerLost : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Interrupted {
  int signal = 0;
};

// While it lives, Ctrl-C and SIGTERM make WorkerProcess::exchange throw Interrupted.
class InterruptScope {
 public:
  InterruptScope();
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

 private:
  struct sigaction earlier_interrupt_ {};
  struct sigaction earlier_terminate_ {};
};

// A spawned child, never a bare fork: OpenMP and CUDA do not survive one. Its stdout goes to
// stderr, so a kernel's prints stay out of the results. Destroying it ends the child.
class WorkerProcess {
 public:
  // `threads`, unless 0, becomes the child's OMP_NUM_THREADS, which peers' libraries read too.
  // A child that `prints_results` keeps the real stdout.
  WorkerProcess(std::vector<std::string> command, int64_t threads, bool prints_results = false);
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess();

  // Sends a line and waits for one. Throws WorkerLost if the pulse stops for `timeout_seconds`.
  std::string exchange(const std::string& line, double timeout_seconds);
  int blamed_backend() const { return pulse_->backend; }
  Pulse& pulse() const { return *pulse_; }

 private:
  std::optional<int> wait_status(int milliseconds);
  [[noreturn]] void lose(const std::string& cause);

  pid_t pid_ = 0;
  int socket_ = -1;
  Pulse* pulse_ = nullptr;
  bool busy_ = false;
};

}  // namespace plumbline
