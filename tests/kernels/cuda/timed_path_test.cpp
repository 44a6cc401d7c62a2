// On a GPU, timed calls are captured into a graph, so they may only launch, and device pointers are
// not the host's. No CPU back end holds the harness to either, and an emulated one is never timed.

#include "tests/kernels/cuda/emulated.h"

namespace plumbline::cuda {
namespace {

class CapturingDevice final : public CudaDevice {
 public:
  explicit CapturingDevice(const Chip& chip) : runtime_(chip, capturing_) {}

  Runtime& runtime() override { return runtime_; }
  DeviceInfo info() const override {
    return {.name = "capturing", .memory_bytes = 1 << 30, .last_level_cache_bytes = 64 << 10};
  }
  void synchronize() override { EXPECT_FALSE(capturing_); }
  TimeSample time(const std::function<void()>& enqueue) override {
    capturing_ = true;
    enqueue();
    capturing_ = false;
    return {1};
  }
  std::vector<RoofProbe> probes(Roof /*roof*/, DType /*dtype*/) override { return {}; }

 private:
  struct WatchedRuntime final : EmulatedRuntime {
    WatchedRuntime(const Chip& chip, const bool& capturing)
        : EmulatedRuntime(chip), capturing(capturing) {}

    Buffer allocate(int64_t bytes) override {
      EXPECT_FALSE(capturing);
      return EmulatedRuntime::allocate(bytes);
    }
    void upload(void* device, const void* host, int64_t bytes) override {
      EXPECT_FALSE(capturing);
      EmulatedRuntime::upload(device, host, bytes);
    }
    void download(void* host, const void* device, int64_t bytes) override {
      EXPECT_FALSE(capturing);
      EmulatedRuntime::download(host, device, bytes);
    }

    const bool& capturing;
  };

  bool capturing_ = false;
  WatchedRuntime runtime_;
};

TEST(TimedPath, OnlyLaunchesAndStaysRight) {
  const Case attention = attention_case({2, 4, 2, 64, 1, 200}, "ragged");
  const Case layer = resolve({"test",
                              "decoder_layer",
                              {{"dtype", "bf16"},
                               {"batch", 2},
                               {"heads", 4},
                               {"kv_heads", 2},
                               {"head_dim", 64},
                               {"hidden", 64},
                               {"intermediate", 96},
                               {"q_len", 40},
                               {"kv_len", 150}}});
  for (const ProductPath path :
       {ProductPath::fused, ProductPath::cublaslt, ProductPath::cublaslt_expanded}) {
    for (const Case& c : {attention, layer}) {
      CapturingDevice device(small_chip(Arch::sm90a));
      const auto backend = make_cuda_backend("capturing", device, path);
      const auto workload = make_workload(c, 1);
      const auto trial = workload->trial(*backend);
      EXPECT_EQ(trial->check().reason, "");
      trial->prepare_timing();
      device.time([&] {
        for (int call = 0; call < 3; ++call) trial->run();
      });
      EXPECT_EQ(trial->check_timed().reason, "");
      EXPECT_EQ(trial->profile().empty(), c == attention);
    }
  }
}

}  // namespace
}  // namespace plumbline::cuda
