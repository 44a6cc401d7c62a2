// MPI's default error handler ends every rank with a message, so no result is checked here.

#include <mpi.h>

#include <Eigen/Core>
#include <algorithm>
#include <chrono>
#include <limits>
#include <stdexcept>
#include <thread>

#include "harness/ranks/collectives.h"

namespace plumbline {
namespace {

// MPI has no 16-bit floats to add.
template <class Number>
void add_numbers(void* terms, void* sums, int* count, MPI_Datatype* /*type*/) {
  using Numbers = Eigen::Map<Eigen::ArrayX<Number>>;
  Numbers(static_cast<Number*>(sums), *count) += Numbers(static_cast<Number*>(terms), *count);
}

// MPI counts in int.
void in_pieces(int64_t count, const auto& call) {
  constexpr int64_t kMost = 1 << 28;
  for (int64_t first = 0; first < count; first += kMost)
    call(first, static_cast<int>(std::min(kMost, count - first)));
}

class MpiTransport final : public Transport {
 public:
  MpiTransport() {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &count_);
    MPI_Op_create(add_numbers<Eigen::half>, 1, &add_f16_);
    MPI_Op_create(add_numbers<Eigen::bfloat16>, 1, &add_bf16_);
  }
  ~MpiTransport() override { MPI_Finalize(); }

  std::string name() const override { return "mpi"; }
  int rank() const override { return rank_; }
  int count() const override { return count_; }

  void all_gather(const void* mine, void* all, int64_t bytes) override {
    if (bytes > std::numeric_limits<int>::max())
      throw std::length_error("MPI gathers less than 2 GiB from each rank");
    const auto size = static_cast<int>(bytes);
    MPI_Allgather(mine, size, MPI_BYTE, all, size, MPI_BYTE, MPI_COMM_WORLD);
  }

  void sum(const void* mine, void* total, int64_t count, DType dtype) override {
    const bool wide = dtype == DType::f32;
    MPI_Op add = wide ? MPI_SUM : dtype == DType::f16 ? add_f16_ : add_bf16_;
    in_pieces(count, [&](int64_t first, int size) {
      const int64_t offset = first * size_of(dtype);
      MPI_Allreduce(static_cast<const char*>(mine) + offset, static_cast<char*>(total) + offset,
                    size, wide ? MPI_FLOAT : MPI_UINT16_T, add, MPI_COMM_WORLD);
    });
  }

  void broadcast(void* data, int64_t bytes, int from) override {
    in_pieces(bytes, [&](int64_t first, int size) {
      MPI_Bcast(static_cast<char*>(data) + first, size, MPI_BYTE, from, MPI_COMM_WORLD);
    });
  }

  // MPI's own waits spin. This one spins for as long as ranks can drift apart within a timed
  // sample, and then sleeps.
  void idle_broadcast(void* data, int64_t bytes) override {
    using namespace std::chrono_literals;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Ibcast(data, static_cast<int>(bytes), MPI_BYTE, 0, MPI_COMM_WORLD, &request);
    const auto start = std::chrono::steady_clock::now();
    for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE), done == 0;) {
      const std::chrono::nanoseconds waited = std::chrono::steady_clock::now() - start;
      if (waited > 2ms)
        std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(waited / 64, 1ms));
    }
  }

 private:
  int rank_ = 0;
  int count_ = 0;
  MPI_Op add_f16_ = MPI_OP_NULL;
  MPI_Op add_bf16_ = MPI_OP_NULL;
};

}  // namespace

Transport* plumbline_open_mpi() { return new MpiTransport; }

}  // namespace plumbline
