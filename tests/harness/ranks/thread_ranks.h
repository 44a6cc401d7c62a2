#pragma once

#include <gtest/gtest.h>

#include <barrier>
#include <cstring>
#include <thread>

#include "harness/ranks/ranks.h"

namespace plumbline {

// Threads for ranks, so that the sanitizers see everything but MPI itself.
class ThreadTransport final : public Transport {
 public:
  struct Meeting {
    std::barrier<> barrier;
    std::vector<const void*> offered;
  };

  ThreadTransport(Meeting& meeting, int rank) : meeting_(meeting), rank_(rank) {}

  std::string name() const override { return "threads"; }
  int rank() const override { return rank_; }
  int count() const override { return static_cast<int>(meeting_.offered.size()); }

  void all_gather(const void* mine, void* all, int64_t bytes) override {
    meet(mine, [&] {
      for (int rank = 0; rank < count(); ++rank)
        std::memcpy(static_cast<char*>(all) + rank * bytes, meeting_.offered[rank], bytes);
    });
  }
  void broadcast(void* data, int64_t bytes, int from) override {
    meet(data, [&] {
      if (rank_ != from && bytes > 0) std::memcpy(data, meeting_.offered[from], bytes);
    });
  }
  void idle_broadcast(void* data, int64_t bytes) override { broadcast(data, bytes, 0); }
  // Dropped: each rank keeps its own part.
  void sum(const void* mine, void* total, int64_t count, DType dtype) override {
    std::memcpy(total, mine, count * size_of(dtype));
  }

 private:
  void meet(const void* mine, const std::function<void()>& read) {
    meeting_.offered[rank_] = mine;
    meeting_.barrier.arrive_and_wait();
    read();
    meeting_.barrier.arrive_and_wait();
  }

  Meeting& meeting_;
  int rank_;
};

inline void on_ranks(int count, const std::function<void(Ranks&)>& run) {
  ThreadTransport::Meeting meeting{std::barrier<>(count), std::vector<const void*>(count)};
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int rank = 0; rank < count; ++rank) {
    threads.emplace_back([&, rank] {
      Ranks ranks([&] { return std::make_unique<ThreadTransport>(meeting, rank); }, 600,
                  [](const std::string& problem, int code) {
                    ADD_FAILURE() << problem;
                    std::_Exit(code);
                  });
      run(ranks);
    });
  }
}

}  // namespace plumbline
