#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "kernels/cuda/gemm.h"
#include "kernels/cuda/gemm_cache.h"
#include "kernels/cuda/runtime.h"
#include "kernels/emulator/launch.h"

namespace plumbline::cuda {

// An A100's or H100's limits, but so few multiprocessors and so little L2 that small shapes give
// a block several tiles and the grid several rounds.
Chip small_chip(Arch arch);

inline const emulator::Chip& whole_chip(Arch arch) {
  return arch == Arch::sm80 ? emulator::kA100 : emulator::kH100;
}

// Runs each launch at once, on the calling thread, and throws emulator::Fault for what would go
// wrong on a GPU.
class EmulatedRuntime : public Runtime {
 public:
  explicit EmulatedRuntime(const Chip& chip, std::optional<emulator::Schedule> schedule = {})
      : chip_(chip), schedule_(schedule) {}

  Chip chip() const override { return chip_; }
  Buffer allocate(int64_t bytes) override;
  void upload(void* device, const void* host, int64_t bytes) override;
  void download(void* host, const void* device, int64_t bytes) override;
  TensorMap tensor_map(const TensorMapLayout& layout) override;
  std::shared_ptr<const GemmPlan> plan_gemm(const Gemm& gemm) override;
  std::function<void()> record(const std::function<void()>& launches) override;

 private:
  class QueuedGemm;

  void enqueue(const Call& call, const Grid& grid) override;
  void run_or_record(std::function<void()> work);
  void require_no_recording() const;

  Chip chip_;
  std::optional<emulator::Schedule> schedule_;
  GemmCache gemms_;
  std::optional<std::vector<std::function<void()>>> recorded_;
};

// The product takes this much and spoils it, so that callers' workspace arithmetic is checked.
inline constexpr int64_t kEmulatedGemmWorkspaceBytes = 1024;

// A CPU product in place of cublasLtMatmul. Throws Fault where cuBLASLt would reject the shapes.
std::shared_ptr<const GemmPlan> make_emulated_gemm(const Gemm& gemm, Arch arch);

}  // namespace plumbline::cuda
