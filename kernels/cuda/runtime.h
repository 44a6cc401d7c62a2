#pragma once

// What launch logic needs of a device. gpu/ implements it with the CUDA runtime, and the harness
// with the emulator, so everything above this line is the same code for both.

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "kernels/cuda/gemm.h"
#include "kernels/cuda/ptx/tensor_map.h"

namespace plumbline::cuda {

// The kernels' two instruction sets. Later chips run the first too.
enum class Arch : uint8_t { sm80, sm90a };

struct Chip {
  Arch arch = Arch::sm80;
  int multiprocessors = 0;
  int shared_bytes = 0;  // the most that one block may have
  int64_t l2_bytes = 0;
  int64_t gemm_workspace_bytes = 0;  // the most that a GemmPlan asks for
};

// Grids and blocks have one dimension, and all shared memory is dynamic.
struct Grid {
  int64_t blocks = 1;
  int threads = 32;
  int shared_bytes = 0;
  bool starts_early = false;  // beside the previous kernel: it must call await_previous_kernel()
};

// A tensor of 16-bit elements, innermost axis first. TMA loads it in boxes of 64 elements by
// `box_rows` steps of the second axis, with the 128-byte swizzle and zeros outside the tensor.
struct TensorMapLayout {
  const void* data = nullptr;
  std::array<uint64_t, 4> sizes{};
  std::array<uint64_t, 3> byte_strides{};  // of all axes but the first
  uint32_t box_rows = 0;
};

using Buffer = std::shared_ptr<std::byte>;

// One stream of one device. Failures are exceptions; running out of memory is std::bad_alloc.
class Runtime {
 public:
  virtual ~Runtime() = default;

  virtual Chip chip() const = 0;

  virtual Buffer allocate(int64_t bytes) = 0;
  // Both are ordered with the stream, and finished when they return.
  virtual void upload(void* device, const void* host, int64_t bytes) = 0;
  virtual void download(void* host, const void* device, int64_t bytes) = 0;

  virtual TensorMap tensor_map(const TensorMapLayout& layout) = 0;
  // Plans are cached by shape.
  virtual std::shared_ptr<const GemmPlan> plan_gemm(const Gemm& gemm) = 0;

  // Keeps what `launches` would enqueue, which may not copy or wait, as a CUDA graph. The result
  // enqueues that.
  virtual std::function<void()> record(const std::function<void()>& launches) = 0;

  template <class Args>
  void launch(void (*kernel)(Args), const Grid& grid, const Args& args) {
    enqueue({reinterpret_cast<const void*>(kernel), &args, sizeof args}, grid);
  }

 protected:
  struct Call {
    const void* kernel;
    const void* args;
    size_t args_bytes;
  };
  virtual void enqueue(const Call& call, const Grid& grid) = 0;
};

}  // namespace plumbline::cuda
