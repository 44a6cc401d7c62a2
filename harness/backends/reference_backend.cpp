#include "harness/backends/built_in.h"
#include "harness/backends/host_device.h"
#include "reference/reference.h"

namespace plumbline {
namespace {

class ReferenceKernel : public Kernel {
 public:
  explicit ReferenceKernel(const Op& op) : op_(op) {}

  KernelInfo info() const override { return {.name = std::string(name_of(op_)) + "_eigen_fp64"}; }
  void run(void*) override { reference::run(op_); }

 private:
  Op op_;
};

class ReferenceBackend : public Backend {
 public:
  std::string name() const override { return "reference"; }
  Device& device() override { return host_device(); }
  std::optional<std::string> refusal(const Op&) const override { return std::nullopt; }
  std::unique_ptr<Kernel> plan(const Op& op) override {
    return std::make_unique<ReferenceKernel>(op);
  }
};

}  // namespace

std::shared_ptr<Backend> make_reference_backend() { return std::make_shared<ReferenceBackend>(); }

}  // namespace plumbline
