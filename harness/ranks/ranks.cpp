#include "harness/ranks/ranks.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <omp.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <sstream>
#include <utility>

#include "harness/backends/host_limits.h"
#include "harness/backends/module_path.h"
#include "harness/base/input_error.h"

namespace plumbline {
namespace {

constexpr int kFailedCode = 1;
constexpr int kCannotRunCode = 2;

int launcher_number(const char* variable, int fallback) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::atoi(text) : fallback;
}

template <class Function>
Function* module_entry(const char* file, const char* symbol, const char* library) {
  const std::filesystem::path path = module_path(file);
  if (!std::filesystem::exists(path)) {
    throw InputError(
        fmt::format("Plumbline was built without {} ({} is missing)", library, path.string()));
  }
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = module != nullptr ? dlsym(module, symbol) : nullptr;
  if (entry == nullptr) throw InputError(fmt::format("cannot load {}: {}", library, dlerror()));
  return reinterpret_cast<Function*>(entry);
}

// For the emulator, which has neither a stream nor the use of host memory.
class ThroughHost final : public Collectives {
 public:
  ThroughHost(Transport& transport, Device& device) : transport_(transport), device_(device) {}

  std::string name() const override { return transport_.name() + "_staged"; }

  void all_gather(const void* mine, void* all, int64_t bytes) override {
    std::vector<std::byte> result(bytes * transport_.count());
    transport_.all_gather(on_host(mine, bytes).data(), result.data(), bytes);
    device_.upload(all, result.data(), std::ssize(result));
  }

  void sum(const void* mine, void* total, int64_t count, DType dtype) override {
    std::vector<std::byte> result(count * size_of(dtype));
    transport_.sum(on_host(mine, std::ssize(result)).data(), result.data(), count, dtype);
    device_.upload(total, result.data(), std::ssize(result));
  }

 private:
  std::vector<std::byte> on_host(const void* memory, int64_t bytes) {
    std::vector<std::byte> copy(bytes);
    device_.download(copy.data(), memory, bytes);
    return copy;
  }

  Transport& transport_;
  Device& device_;
};

}  // namespace

Ranks::Ranks(const std::function<std::unique_ptr<Transport>()>& open, double timeout_seconds,
             Fail fail)
    : fail_(std::move(fail)),
      watchdog_(timeout_seconds,
                [this, timeout_seconds] {
                  fail_(fmt::format("no word from the other ranks for {} s: one has hung, or needs "
                                    "a longer --timeout",
                                    timeout_seconds),
                        kFailedCode);
                }),
      transport_(open()) {}

Transport& Ranks::transport() {
  watchdog_.beat();
  return *transport_;
}

Collectives& Ranks::collectives(Device& device) {
  watchdog_.beat();
  const bool is_new = !between_devices_.contains(&device);
  std::unique_ptr<Collectives>& known = between_devices_[&device];
  if (is_new && device.stream() != nullptr) {
    known.reset(module_entry<decltype(plumbline_open_nccl)>("nccl.so", "plumbline_open_nccl",
                                                            "NCCL")(*transport_, device.stream()));
  } else if (is_new && !device.info().host_memory) {
    known = std::make_unique<ThroughHost>(*transport_, device);
  }
  return known ? *known : *transport_;
}

Ranks::Order Ranks::exchange(Order order) {
  transport().idle_broadcast(&order, sizeof order);
  return order;
}

void Ranks::lead(const std::function<void()>& work) {
  if (!leads()) {
    for (Order order; (order = exchange({})).call != kRelease;) {
      if (order.call != kWait) in_step([&] { calls_.at(order.call)(order.arguments.data()); });
    }
    return;
  }
  try {
    work();
  } catch (...) {
    exchange({kRelease});
    throw;
  }
  exchange({kRelease});
}

std::vector<std::string> Ranks::gather_texts(const std::string& mine) {
  std::vector<std::string> all(count());
  for (int rank = 0; rank < count(); ++rank) all[rank] = from(rank, mine);
  return all;
}

bool Ranks::agree(const std::function<std::string()>& set_up) {
  std::string outcome;
  char failed = 0;
  try {
    outcome = set_up();
  } catch (const std::exception& error) {
    outcome = error.what();
    failed = 1;
  }
  const std::vector<char> failures = gather(failed);
  const std::vector<std::string> outcomes = gather_texts(outcome);

  std::string problem;
  const auto other = std::ranges::find_if(outcomes, [&](auto& o) { return o != outcomes[0]; });
  if (const int64_t rank = std::ranges::find(failures, 1) - failures.begin(); rank < count()) {
    problem = (other == outcomes.end() ? "" : fmt::format("on rank {}: ", rank)) + outcomes[rank];
  } else if (other != outcomes.end()) {
    problem = fmt::format("the ranks differ: rank 0 has {}, but rank {} has {}", outcomes[0],
                          other - outcomes.begin(), *other);
  }
  if (!problem.empty() && leads()) throw InputError(problem);
  return problem.empty();
}

void Ranks::in_step(const std::function<void()>& work) {
  try {
    work();
  } catch (const InputError& error) {
    fail_(error.what(), kCannotRunCode);
  } catch (const std::bad_alloc&) {
    fail_("not enough memory", kCannotRunCode);
  } catch (const std::exception& error) {
    fail_(error.what(), kFailedCode);
  }
}

int launched_ranks() { return std::max(launcher_number("OMPI_COMM_WORLD_SIZE", 1), 1); }

std::string visible_gpus(const char* listed, int local_rank, int local_ranks) {
  std::vector<std::string> gpus;
  std::istringstream names(listed != nullptr ? listed : "");
  for (std::string name; std::getline(names, name, ',');) gpus.push_back(name);
  for (int gpu = 0; listed == nullptr && gpu < local_ranks; ++gpu)
    gpus.push_back(std::to_string(gpu));
  if (std::ssize(gpus) >= local_ranks && local_rank >= 0 && local_rank < local_ranks)
    std::rotate(gpus.begin(), gpus.begin() + local_rank, gpus.end());
  return fmt::format("{}", fmt::join(gpus, ","));
}

std::unique_ptr<Ranks> join_ranks(double timeout_seconds, void (*say)(const std::string&)) {
  const int local_ranks = std::max(launcher_number("OMPI_COMM_WORLD_LOCAL_SIZE", 1), 1);
  if (std::getenv("OMP_NUM_THREADS") == nullptr) {
    const int64_t cpus = std::thread::hardware_concurrency();
    const int share =
        static_cast<int>(std::min(cpus, ControlGroups().cpus().value_or(cpus))) / local_ranks;
    omp_set_num_threads(std::clamp(share, 1, omp_get_max_threads()));
  }
  // Plugins and Python kernels are told that their tensors lie on GPU 0.
  constexpr const char* kGpus = "CUDA_VISIBLE_DEVICES";
  setenv(kGpus,
         visible_gpus(std::getenv(kGpus), launcher_number("OMPI_COMM_WORLD_LOCAL_RANK", 0),
                      local_ranks)
             .c_str(),
         1);
  const auto open =
      module_entry<decltype(plumbline_open_mpi)>("mpi.so", "plumbline_open_mpi", "MPI");
  const int rank = launcher_number("OMPI_COMM_WORLD_RANK", 0);
  return std::make_unique<Ranks>([open] { return std::unique_ptr<Transport>(open()); },
                                 timeout_seconds,
                                 [rank, say](const std::string& problem, int code) {
                                   say(fmt::format("rank {}: {}", rank, problem));
                                   std::_Exit(code);
                                 });
}

Watchdog::Watchdog(double seconds, std::function<void()> on_silence)
    : thread_([this, seconds, on_silence = std::move(on_silence)](const std::stop_token& stop) {
        constexpr int kTicks = 50;
        const std::chrono::duration<double> tick(seconds / kTicks);
        std::mutex mutex;
        std::unique_lock lock(mutex);
        std::condition_variable_any stopped;
        for (int silent = 0; silent < kTicks; silent = heard_.exchange(false) ? 0 : silent + 1) {
          stopped.wait_for(lock, stop, tick, [] { return false; });
          if (stop.stop_requested()) return;
        }
        on_silence();
      }) {}

}  // namespace plumbline
