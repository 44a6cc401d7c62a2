#pragma once

#include <cstdint>
#include <string>

#include "kernels/api/dtype.h"

// What the MPI and NCCL modules give the harness. They are built with the program, so this is no
// stable interface. Every rank makes the same calls in the same order.
namespace plumbline {

// Between the ranks' devices: the memory is the device's, and the work goes on its stream.
class Collectives {
 public:
  virtual ~Collectives() = default;

  virtual std::string name() const = 0;
  // `all` receives each rank's `bytes`, in the order of the ranks.
  virtual void all_gather(const void* mine, void* all, int64_t bytes) = 0;
  // The library's own, which rounds every running sum to the dtype.
  virtual void sum(const void* mine, void* total, int64_t count, DType dtype) = 0;
};

// Between the ranks' processes, on host memory. Destroying it waits for the other ranks.
class Transport : public Collectives {
 public:
  virtual int rank() const = 0;
  virtual int count() const = 0;

  virtual void broadcast(void* data, int64_t bytes, int from) = 0;
  // The same from rank 0, for a wait that may be long and should leave the core to others.
  virtual void idle_broadcast(void* data, int64_t bytes) = 0;
};

// Each is its module's one visible symbol, and hands over what it returns.
extern "C" [[gnu::visibility("default")]] Transport* plumbline_open_mpi();
// For the current GPU, and a cudaStream_t of it.
extern "C" [[gnu::visibility("default")]] Collectives* plumbline_open_nccl(Transport& ranks,
                                                                           void* stream);

}  // namespace plumbline
