#include "harness/backends/cuda_compiler.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <memory>
#include <vector>

#include "harness/backends/module_path.h"
#include "harness/base/input_error.h"

namespace plumbline {
namespace {

// With all its output in `log`. Returns whether it succeeded.
bool run_nvcc(std::vector<std::string> words, const std::filesystem::path& log) {
  const char* chosen = std::getenv("CUDACXX");
  const bool has_own = access(PLUMBLINE_NVCC, X_OK) == 0;
  words.insert(words.begin(), chosen != nullptr ? chosen : has_own ? PLUMBLINE_NVCC : "nvcc");
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    throw InputError(fmt::format("cannot run {}: {}. CUDACXX names the nvcc to use", words[0],
                                 std::strerror(error)));
  }
  int status = -1;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  return status == 0;
}

std::string first_error(const std::filesystem::path& log) {
  std::ifstream lines(log);
  std::string last;
  for (std::string line; std::getline(lines, line);) {
    if (line.find("error") != std::string::npos) return line;
    if (!line.empty()) last = line;
  }
  return last;
}

}  // namespace

std::filesystem::path compile_cuda(const std::filesystem::path& source, const std::string& arch) {
  std::string name = std::filesystem::temp_directory_path() / "plumbline-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) {
    throw InputError(fmt::format("cannot make {}: {}", name, std::strerror(errno)));
  }
  const std::filesystem::path folder = name;
  const std::shared_ptr<void> remover(nullptr, [&](void*) { remove_all(folder); });
  const bool built =
      run_nvcc({"-std=c++20", "-O2", "-lineinfo", "--expt-relaxed-constexpr", "-shared",
                "-Xcompiler=-fPIC", "-I", module_path("../../include"),
                fmt::format("-gencode=arch=compute_{0},code=[compute_{0},sm_{0}]", arch), source,
                "-o", folder / "plugin.so"},
               folder / "log");
  if (!built) throw InputError("nvcc cannot compile it: " + first_error(folder / "log"));
  // Only the descriptor keeps the file, so nothing is left behind however the process ends.
  const int library = open((folder / "plugin.so").c_str(), O_RDONLY | O_CLOEXEC);
  return fmt::format("/proc/{}/fd/{}", getpid(), library);
}

}  // namespace plumbline
