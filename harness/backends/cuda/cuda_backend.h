#pragma once

#include <memory>
#include <string>

#include "harness/backends/backend.h"
#include "kernels/cuda/plan.h"

namespace plumbline {

// A device whose memory and stream are a cuda::Runtime's.
class CudaDevice : public Device {
 public:
  virtual cuda::Runtime& runtime() = 0;

  DeviceMemory allocate(int64_t bytes) final { return runtime().allocate(bytes); }
  void upload(void* device, const void* host, int64_t bytes) final {
    runtime().upload(device, host, bytes);
  }
  void download(void* host, const void* device, int64_t bytes) final {
    runtime().download(host, device, bytes);
  }
  std::function<void()> record(const std::function<void()>& launches) final {
    return runtime().record(launches);
  }
};

// The device must outlive it.
std::shared_ptr<Backend> make_cuda_backend(const std::string& name, CudaDevice& device,
                                           cuda::ProductPath path);

}  // namespace plumbline
