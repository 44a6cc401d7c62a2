#include "harness/sweep/worker_process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <system_error>
#include <utility>

#include "harness/backends/host_limits.h"
#include "harness/base/input_error.h"

namespace plumbline {
namespace {

constexpr int kPollMilliseconds = 250;
// Time for a profiler or a sanitizer in an idle worker to write its report.
constexpr int kExitMilliseconds = 10'000;

volatile std::sig_atomic_t caught_signal = 0;

void throw_if_interrupted() {
  if (caught_signal != 0) throw Interrupted{caught_signal};
}

int checked_call(int result, const char* what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), what);
  return result;
}

// Moves a descriptor clear of the numbers that the child's are given.
int moved_up(int descriptor) {
  const int high = checked_call(fcntl(descriptor, F_DUPFD_CLOEXEC, kWorkerPulse + 1), "fcntl");
  close(descriptor);
  return high;
}

std::vector<char*> null_terminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> child_environment(int64_t threads) {
  std::vector<std::string> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (threads == 0 || !std::string_view(*variable).starts_with("OMP_NUM_THREADS=")) {
      variables.emplace_back(*variable);
    }
  }
  if (threads > 0) variables.push_back(fmt::format("OMP_NUM_THREADS={}", threads));
  return variables;
}

std::string describe_exit(int status) {
  if (WIFEXITED(status)) return fmt::format("exited with code {}", WEXITSTATUS(status));
  if (WTERMSIG(status) == SIGKILL) return "was killed, perhaps for lack of memory";
  return fmt::format("crashed: {} (signal {})", strsignal(WTERMSIG(status)), WTERMSIG(status));
}

Pulse* map_pulse(int descriptor) {
  void* page = mmap(nullptr, sizeof(Pulse), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  return page == MAP_FAILED ? nullptr : static_cast<Pulse*>(page);
}

// While it lives, this thread and what it spawns may use every CPU of the process. OpenMP may have
// bound it to one, and a worker would take that for all there is.
class UnboundThread {
 public:
  UnboundThread() {
    const cpu_set_t all = allowed_cpus();
    widened_ = sched_getaffinity(0, sizeof own_, &own_) == 0 &&
               sched_setaffinity(0, sizeof all, &all) == 0;
  }
  UnboundThread(const UnboundThread&) = delete;
  UnboundThread& operator=(const UnboundThread&) = delete;
  ~UnboundThread() {
    if (widened_) sched_setaffinity(0, sizeof own_, &own_);
  }

 private:
  cpu_set_t own_{};
  bool widened_ = false;
};

}  // namespace

Pulse& join_supervisor() {
  Pulse* pulse = map_pulse(kWorkerPulse);
  if (pulse == nullptr) throw InputError("--worker is for bench's own use");
  close(kWorkerPulse);
  fcntl(kWorkerSocket, F_SETFD, FD_CLOEXEC);
  return *pulse;
}

std::string receive_request() {
  std::string line;
  std::array<char, 4096> buffer;
  while (!line.ends_with('\n')) {
    const ssize_t count = read(kWorkerSocket, buffer.data(), buffer.size());
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return "";
    line.append(buffer.data(), count);
  }
  return line;
}

bool send_line(int socket, const std::string& line) {
  const std::string text = line + '\n';
  for (size_t sent = 0; sent < text.size();) {
    const ssize_t count = send(socket, text.data() + sent, text.size() - sent, MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) sent += count;
  }
  return true;
}

InterruptScope::InterruptScope() {
  caught_signal = 0;
  struct sigaction action {};
  action.sa_handler = [](int signal) { caught_signal = signal; };
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, &earlier_interrupt_);
  sigaction(SIGTERM, &action, &earlier_terminate_);
}

InterruptScope::~InterruptScope() {
  sigaction(SIGINT, &earlier_interrupt_, nullptr);
  sigaction(SIGTERM, &earlier_terminate_, nullptr);
  caught_signal = 0;
}

WorkerProcess::WorkerProcess(std::vector<std::string> command, int64_t threads,
                             bool prints_results) {
  std::array<int, 2> ends{};
  checked_call(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  socket_ = ends[0];
  const int child_socket = moved_up(ends[1]);
  const int memory = moved_up(checked_call(memfd_create("pulse", MFD_CLOEXEC), "memfd_create"));
  checked_call(ftruncate(memory, sizeof(Pulse)), "ftruncate");
  pulse_ = map_pulse(memory);
  if (pulse_ == nullptr) checked_call(-1, "mmap");

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, child_socket, kWorkerSocket);
  posix_spawn_file_actions_adddup2(&actions, memory, kWorkerPulse);
  if (!prints_results) posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  std::vector<std::string> environment = child_environment(threads);
  const UnboundThread unbound;
  const int error =
      posix_spawnp(&pid_, command.front().c_str(), &actions, nullptr,
                   null_terminated(command).data(), null_terminated(environment).data());
  posix_spawn_file_actions_destroy(&actions);
  close(child_socket);
  close(memory);
  if (error != 0) {
    close(socket_);
    munmap(pulse_, sizeof(Pulse));
    throw std::system_error(error, std::generic_category(), "cannot start " + command.front());
  }
}

WorkerProcess::~WorkerProcess() {
  close(socket_);
  if (pid_ != 0 && (busy_ || !wait_status(kExitMilliseconds))) {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }
  munmap(pulse_, sizeof(Pulse));
}

std::optional<int> WorkerProcess::wait_status(int milliseconds) {
  for (int status = 0;; milliseconds -= 2) {
    if (waitpid(pid_, &status, WNOHANG) != 0) {
      pid_ = 0;
      return status;
    }
    if (milliseconds <= 0) return std::nullopt;
    usleep(2000);
  }
}

void WorkerProcess::lose(const std::string& cause) {
  throw_if_interrupted();  // the same signal may have ended a worker that was still starting
  throw WorkerLost(cause);
}

std::string WorkerProcess::exchange(const std::string& line, double timeout_seconds) {
  throw_if_interrupted();
  busy_ = true;
  pulse_->backend = -1;
  send_line(socket_, line);

  std::string reply;
  uint64_t beats = pulse_->beats;
  // Counted in polls, not read from a clock, so that Ctrl-Z or a suspended job is not a hang.
  double silent_seconds = 0;
  while (!reply.ends_with('\n')) {
    throw_if_interrupted();
    pollfd waiting{.fd = socket_, .events = POLLIN};
    if (poll(&waiting, 1, kPollMilliseconds) > 0) {
      std::array<char, 1 << 16> buffer;
      const ssize_t count = read(socket_, buffer.data(), buffer.size());
      if (count > 0) {
        reply.append(buffer.data(), count);
        continue;
      }
      const std::optional<int> status = wait_status(kExitMilliseconds);
      lose(status ? describe_exit(*status) : "closed the worker's connection");
    }
    // A child that a kernel forked can keep the socket open after the worker's death.
    if (const std::optional<int> status = wait_status(0)) lose(describe_exit(*status));
    const uint64_t earlier = std::exchange(beats, pulse_->beats);
    silent_seconds = beats == earlier ? silent_seconds + kPollMilliseconds * 1e-3 : 0;
    const double limit = std::max(timeout_seconds, pulse_->least_timeout.load());
    // A beat comes before each change of the limit, which may have followed the reading above.
    if (silent_seconds >= limit && beats == pulse_->beats)
      lose(fmt::format("hung: no progress for {} s (--timeout allows more)", limit));
  }
  busy_ = false;
  return reply;
}

}  // namespace plumbline
