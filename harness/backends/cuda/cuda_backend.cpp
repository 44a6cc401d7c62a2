#include "harness/backends/cuda/cuda_backend.h"

#include <utility>

namespace plumbline {
namespace {

class CudaKernel final : public Kernel {
 public:
  explicit CudaKernel(cuda::Plan plan) : plan_(std::move(plan)) {}

  KernelInfo info() const override {
    return {plan_.name, plan_.rounding, plan_.workspace_bytes, plan_.private_bytes,
            plan_.batch_invariant};
  }
  void read_lengths() override {
    if (plan_.read_lengths) plan_.read_lengths();
  }
  bool can_be_recorded() const override { return !plan_.read_lengths; }
  void run(void* workspace) override { plan_.run(static_cast<std::byte*>(workspace)); }

 private:
  cuda::Plan plan_;
};

class CudaBackend final : public Backend {
 public:
  CudaBackend(std::string name, CudaDevice& device, cuda::ProductPath path)
      : name_(std::move(name)), device_(device), path_(path) {}

  std::string name() const override { return name_; }
  Device& device() override { return device_; }
  std::optional<std::string> refusal(const Op& op) const override {
    return cuda::refusal(op, path_);
  }
  std::unique_ptr<Kernel> plan(const Op& op) override {
    return std::make_unique<CudaKernel>(cuda::make_plan(device_.runtime(), op, path_));
  }

 private:
  std::string name_;
  CudaDevice& device_;
  cuda::ProductPath path_;
};

}  // namespace

std::shared_ptr<Backend> make_cuda_backend(const std::string& name, CudaDevice& device,
                                           cuda::ProductPath path) {
  return std::make_shared<CudaBackend>(name, device, path);
}

}  // namespace plumbline
