#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "harness/backends/device.h"
#include "harness/ranks/collectives.h"

namespace plumbline {

// Calls `on_silence` once, on a thread of its own, if `seconds` pass without a beat. It counts its
// own ticks and not the clock, so time that the process spends suspended is not silence.
class Watchdog {
 public:
  Watchdog(double seconds, std::function<void()> on_silence);

  void beat() { heard_ = true; }

 private:
  std::atomic<bool> heard_ = false;
  std::jthread thread_;
};

// One of the processes that share a model. Rank 0 leads: it gives the others orders, judges, and
// reports. Ranks cannot get back in step after a failure, so one ends the process at once, and the
// launcher then ends the others.
class Ranks {
 public:
  // Says what went wrong, and ends the process with that exit code.
  using Fail = std::function<void(const std::string& problem, int code)>;

  // Fails whenever `timeout_seconds` pass with no exchange among the ranks, from before the
  // transport opens until it has closed.
  Ranks(const std::function<std::unique_ptr<Transport>()>& open, double timeout_seconds, Fail fail);

  int rank() const { return transport_->rank(); }
  int count() const { return transport_->count(); }
  bool leads() const { return rank() == 0; }

  // For one exchange.
  Transport& transport();
  // The same between the ranks' devices: NCCL on a GPU, and otherwise the transport.
  Collectives& collectives(Device& device);

  // Runs `work` on rank 0, and meanwhile has the others repeat each shared call that it makes. They
  // are released even if it throws. A shared call may lead in its turn.
  void lead(const std::function<void()>& work);
  // Makes a shared call of a function of up to two integers or enums. Calls are known by number, so
  // all ranks must share the same ones in the same order. Exchanges nothing.
  template <class Function>
  auto shared(Function function) {
    return shared_call(std::function(std::move(function)));
  }
  // Shows the others that rank 0 is still at work.
  void keep_waiting() { exchange({kWait}); }

  // That rank's items, on every rank.
  template <class Items>
  Items from(int rank, Items items) {
    size_t size = items.size();
    transport().broadcast(&size, sizeof size, rank);
    items.resize(size);
    transport().broadcast(items.data(), size * sizeof items[0], rank);
    return items;
  }
  // Every rank's value, on every rank.
  template <class T>
  std::vector<T> gather(const T& mine) {
    std::vector<T> all(count());
    transport().all_gather(&mine, all.data(), sizeof mine);
    return all;
  }
  std::vector<std::string> gather_texts(const std::string& mine);
  void barrier() { gather('\0'); }

  // Runs `set_up`, which exchanges nothing, on every rank. It returns what the ranks must have in
  // common. If it throws on any, or they differ, rank 0 throws InputError and the others return
  // false, so that the problem is told once.
  bool agree(const std::function<std::string()>& set_up);

  // Runs work that other ranks wait on. An exception fails the run.
  void in_step(const std::function<void()>& work);

 private:
  static constexpr int64_t kRelease = -1;
  static constexpr int64_t kWait = -2;
  struct Order {
    int64_t call = kRelease;
    std::array<int64_t, 2> arguments{};
  };

  // Rank 0's order, on every rank.
  Order exchange(Order order);

  template <class Result, class... Arguments>
  std::function<Result(Arguments...)> shared_call(std::function<Result(Arguments...)> function) {
    calls_.emplace_back([function](const int64_t* number) {
      const auto call = [&](Arguments... each) {
        ((each = static_cast<Arguments>(*number++)), ...);
        function(each...);
      };
      call(Arguments()...);
    });
    return [this, function, call = std::ssize(calls_) - 1](Arguments... arguments) {
      exchange({call, {static_cast<int64_t>(arguments)...}});
      return function(arguments...);
    };
  }

  std::deque<std::function<void(const int64_t* arguments)>> calls_;
  Fail fail_;
  Watchdog watchdog_;
  std::unique_ptr<Transport> transport_;
  std::map<Device*, std::unique_ptr<Collectives>> between_devices_;
};

// How many processes Open MPI's mpirun started together with this one; 1 without it.
int launched_ranks();

// Joins them, before any back end is opened, and takes this rank's share of the host's cores and
// GPUs. Throws InputError if MPI cannot be loaded.
// `say` prints the last words of a rank that fails.
std::unique_ptr<Ranks> join_ranks(double timeout_seconds, void (*say)(const std::string&));

// CUDA_VISIBLE_DEVICES for one of a host's ranks: its own GPU first, and its peers' after it. A
// list with too few GPUs to go round is taken to be this rank's own already.
std::string visible_gpus(const char* listed, int local_rank, int local_ranks);

}  // namespace plumbline
