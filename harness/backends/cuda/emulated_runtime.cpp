#include "harness/backends/cuda/emulated_runtime.h"

#include <cstring>
#include <stdexcept>
#include <utility>

#include "kernels/emulator/cudart/stand_in.h"
#include "kernels/emulator/machine/global_memory.h"
#include "kernels/emulator/tensor_map.h"

namespace plumbline::cuda {

Chip small_chip(Arch arch) {
  return {.arch = arch,
          .multiprocessors = 6,
          .shared_bytes = whole_chip(arch).shared_bytes,
          .l2_bytes = 128 << 10,
          .gemm_workspace_bytes = kEmulatedGemmWorkspaceBytes};
}

Buffer EmulatedRuntime::allocate(int64_t bytes) { return emulator::allocate_global(bytes); }

void EmulatedRuntime::upload(void* device, const void* host, int64_t bytes) {
  require_no_recording();
  if (bytes > 0) std::memcpy(emulator::host_bytes(device, bytes), host, bytes);
}

void EmulatedRuntime::download(void* host, const void* device, int64_t bytes) {
  require_no_recording();
  if (bytes > 0) std::memcpy(host, emulator::host_bytes(device, bytes), bytes);
}

TensorMap EmulatedRuntime::tensor_map(const TensorMapLayout& layout) {
  constexpr uint32_t kUint16 = 1, kSwizzle128 = 3;
  const std::array<uint32_t, 4> box = {64, layout.box_rows, 1, 1};
  return std::bit_cast<TensorMap>(
      emulator::make_tensor_map({.address = emulator::address_of(layout.data),
                                 .type = kUint16,
                                 .sizes = layout.sizes,
                                 .byte_strides = layout.byte_strides.data(),
                                 .box = box.data(),
                                 .swizzle = kSwizzle128}));
}

class EmulatedRuntime::QueuedGemm final : public GemmPlan {
 public:
  QueuedGemm(EmulatedRuntime& runtime, const Gemm& gemm)
      : runtime_(runtime), product_(make_emulated_gemm(gemm, runtime.chip_.arch)) {}

  int64_t workspace_bytes() const override { return product_->workspace_bytes(); }
  void run(const GemmOperands& operands) const override {
    runtime_.run_or_record([product = product_, operands] { product->run(operands); });
  }

 private:
  EmulatedRuntime& runtime_;
  std::shared_ptr<const GemmPlan> product_;
};

std::shared_ptr<const GemmPlan> EmulatedRuntime::plan_gemm(const Gemm& gemm) {
  return gemms_.find_or(gemm, [&] { return std::make_shared<QueuedGemm>(*this, gemm); });
}

std::function<void()> EmulatedRuntime::record(const std::function<void()>& launches) {
  recorded_.emplace();
  try {
    launches();
  } catch (...) {
    recorded_.reset();
    throw;
  }
  return [graph = std::exchange(recorded_, {}).value_or(std::vector<std::function<void()>>())] {
    for (const auto& work : graph) work();
  };
}

void EmulatedRuntime::run_or_record(std::function<void()> work) {
  if (!recorded_) return work();
  recorded_->push_back(std::move(work));
}

void EmulatedRuntime::require_no_recording() const {
  if (recorded_) throw std::runtime_error("the host copies while a CUDA graph is being captured");
}

void EmulatedRuntime::enqueue(const Call& call, const Grid& grid) {
  emulator::Chip chip = whole_chip(chip_.arch);
  chip.shared_bytes = chip_.shared_bytes;
  const auto* first = static_cast<const std::byte*>(call.args);
  run_or_record(
      [=, this, kernel = call.kernel, args = std::vector(first, first + call.args_bytes)] {
        const void* const address = args.data();
        emulator::run_kernel(
            chip, emulator::registered_kernel(chip, kernel),
            {.grid = {grid.blocks, 1, 1},
             .block = {grid.threads, 1, 1},
             .shared_bytes = grid.shared_bytes,
             .overlap = grid.starts_early ? emulator::Overlap::any_work : emulator::Overlap::none,
             .schedule = schedule_},
            &address);
      });
}

}  // namespace plumbline::cuda
