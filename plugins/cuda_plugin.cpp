#include "harness/backends/cuda/cuda_backend.h"
#include "harness/backends/plugin_export.h"
#include "kernels/cuda/gpu/gpu_runtime.h"

namespace plumbline {
namespace {

// The harness that loads the plugin has the clock and the roofs.
class LentGpu final : public CudaDevice {
 public:
  cuda::GpuRuntime& runtime() override { return runtime_; }
  DeviceInfo info() const override { return {.name = runtime_.name()}; }
  TimeSample time(const std::function<void()>& /*enqueue*/) override {
    throw std::logic_error("a plugin does not time itself");
  }
  std::vector<RoofProbe> probes(Roof /*roof*/, DType /*dtype*/) override { return {}; }

 private:
  cuda::GpuRuntime runtime_;
};

// Never destroyed: at exit the CUDA runtime may be gone first.
LentGpu& lent_gpu() {
  static LentGpu& gpu = *new LentGpu;
  return gpu;
}

}  // namespace
}  // namespace plumbline

const PlumblinePlugin* plumbline_plugin() {
  using namespace plumbline;
  return export_as_plugin(
      "cuda-plugin",
      [] { return make_cuda_backend("cuda-plugin", lent_gpu(), cuda::ProductPath::fused); },
      [](void* stream) { lent_gpu().runtime().use_stream(static_cast<cudaStream_t>(stream)); });
}
