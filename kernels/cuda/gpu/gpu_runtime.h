#pragma once

#include <map>
#include <optional>
#include <string>

#include "kernels/cuda/gemm_cache.h"
#include "kernels/cuda/gpu/cublaslt.h"
#include "kernels/cuda/runtime.h"

namespace plumbline::cuda {

// The current CUDA device. Every call's status is checked.
class GpuRuntime final : public Runtime {
 public:
  // Uses the newest kernels that the GPU runs, unless `arch` asks for older ones.
  explicit GpuRuntime(std::optional<Arch> arch = {});

  Chip chip() const override { return chip_; }
  Buffer allocate(int64_t bytes) override;
  void upload(void* device, const void* host, int64_t bytes) override;
  void download(void* host, const void* device, int64_t bytes) override;
  TensorMap tensor_map(const TensorMapLayout& layout) override;
  std::shared_ptr<const GemmPlan> plan_gemm(const Gemm& gemm) override;
  std::function<void()> record(const std::function<void()>& launches) override;

  const std::string& name() const { return name_; }
  cudaStream_t stream() const { return stream_; }
  // In place of its own, for a plugin.
  void use_stream(cudaStream_t stream) { stream_ = stream; }

 private:
  void enqueue(const Call& call, const Grid& grid) override;
  void copy(void* to, const void* from, int64_t bytes, cudaMemcpyKind kind);

  Chip chip_;
  std::string name_;
  Owned<cudaStream_t, cudaStreamDestroy> own_stream_;
  cudaStream_t stream_ = nullptr;
  LtHandle lt_handle_;  // made for the first product
  GemmCache gemms_;
  std::map<const void*, int> allowed_shared_bytes_;  // by kernel
};

}  // namespace plumbline::cuda
