#include <nvtx3/nvToolsExt.h>

#include <map>

#include "harness/backends/cuda/cuda_backend.h"
#include "harness/backends/cuda/module.h"
#include "harness/backends/cuda/throttle.h"
#include "kernels/cuda/gpu/gpu_timer.h"
#include "kernels/cuda/roofs.h"
#include "kernels/cuda/wrapper_probes.h"

namespace plumbline {
namespace {

class GpuDevice final : public CudaDevice {
 public:
  explicit GpuDevice(std::optional<cuda::Arch> arch) : runtime_(arch), timer_(runtime_) {
    time([] {});  // loads the timer's kernels, and notes the clock of a GPU at ease
  }

  cuda::Runtime& runtime() override { return runtime_; }

  DeviceInfo info() const override {
    size_t available = 0;
    size_t total = 0;
    cuda::check(cudaMemGetInfo(&available, &total), "cudaMemGetInfo");
    return {.name = runtime_.name(),
            .memory_bytes = static_cast<int64_t>(available),
            .last_level_cache_bytes = runtime_.chip().l2_bytes};
  }

  // Other people's kernels may not survive graph capture. Once one has the stream, nobody's are
  // replayed, so that the back ends of a run are all timed alike.
  void* stream() override {
    replays_ = false;
    return runtime_.stream();
  }

  void synchronize() override { cuda::check(cudaDeviceSynchronize(), "cudaDeviceSynchronize"); }

  TimeSample time(const std::function<void()>& enqueue) override {
    const cuda::GpuTimer::Sample sample = timer_.time(enqueue, replays_);
    return {sample.seconds, throttle_.throttled(sample.clock_ghz), sample.waited_for_host};
  }

  std::vector<RoofProbe> probes(Roof roof, DType dtype) override {
    std::vector<RoofProbe> found;
    for (const cuda::RoofKernel& kernel : roof_kernels(roof, dtype)) {
      found.push_back({kernel.name, kernel.amount, kernel.run});
    }
    if (roof == Roof::copy_bandwidth) {
      found.push_back({"cudaMemcpy", static_cast<double>(kStreamBytes), [this] {
                         cuda::check(cudaMemcpyAsync(streamed_.get() + kStreamBytes / 2,
                                                     streamed_.get(), kStreamBytes / 2,
                                                     cudaMemcpyDeviceToDevice, runtime_.stream()),
                                     "cudaMemcpyAsync");
                       }});
    }
    return found;
  }

  void push_range(const std::string& name) override { nvtxRangePushA(name.c_str()); }
  void pop_range() override { nvtxRangePop(); }

 private:
  // Calls this long, about half a millisecond on an H100, make a kernel's start and end negligible.
  static constexpr int64_t kStreamBytes = int64_t{2} << 30;
  static constexpr double kTensorFlops = 5e11;
  static constexpr double kPlainFlops = 3e10;

  std::vector<cuda::RoofKernel> roof_kernels(Roof roof, DType dtype) {
    if (roof == Roof::peak_rate) {
      return cuda::peak_roofs(runtime_, dtype, dtype == DType::f32 ? kPlainFlops : kTensorFlops);
    }
    if (!streamed_) {
      streamed_ = runtime_.allocate(kStreamBytes);
      cuda::check(cudaMemsetAsync(streamed_.get(), 0x5A, kStreamBytes, runtime_.stream()),
                  "cudaMemsetAsync");
    }
    return {cuda::stream_roof(runtime_, streamed_, kStreamBytes, roof == Roof::copy_bandwidth)};
  }

  cuda::GpuRuntime runtime_;
  cuda::GpuTimer timer_;
  ThrottleWatch throttle_;
  cuda::Buffer streamed_;
  bool replays_ = true;
};

// Never destroyed: at exit the CUDA runtime may be gone first.
GpuDevice& gpu_device(std::optional<cuda::Arch> arch) {
  static auto& devices = *new std::map<cuda::Arch, GpuDevice*>;
  static GpuDevice& native = *new GpuDevice(std::nullopt);
  if (!arch || *arch == native.runtime().chip().arch) return native;
  if (!devices.contains(*arch)) devices.emplace(*arch, new GpuDevice(arch));
  return *devices.at(*arch);
}

constexpr CudaModule kGpuModule = {
    [](const std::string& name, cuda::ProductPath path, std::optional<cuda::Arch> arch) {
      return make_cuda_backend(name, gpu_device(arch), path);
    },
    [](cuda::Wrapper wrapper, DType dtype) {
      return cuda::run_wrapper_probe(gpu_device(std::nullopt).runtime(), wrapper, dtype);
    }};

}  // namespace

const CudaModule* plumbline_cuda_module() { return &kGpuModule; }

}  // namespace plumbline
