#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "harness/backends/device.h"
#include "harness/ranks/collectives.h"
#include "harness/ranks/watchdog.h"

namespace plumbline {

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

  // Rank 0's order, on every rank.
  template <class Order>
  Order order(Order given = {}) {
    static_assert(std::is_trivially_copyable_v<Order>);
    transport().idle_broadcast(&given, sizeof given);
    return given;
  }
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
  void barrier() { gather('\0'); }

  // Runs `set_up`, which exchanges nothing, on every rank. It returns what the ranks must have in
  // common. If it throws on any, or they differ, rank 0 throws InputError and the others return
  // false, so that the problem is told once.
  bool agree(const std::function<std::string()>& set_up);

  // Runs work that other ranks wait on. An exception fails the run.
  void in_step(const std::function<void()>& work);

 private:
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
