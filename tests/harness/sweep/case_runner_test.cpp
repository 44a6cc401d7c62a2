#include "harness/sweep/case_runner.h"

#include <gmock/gmock.h>

#include <set>

#include "harness/backends/host_device.h"

namespace plumbline {
namespace {

using testing::Contains;
using testing::IsEmpty;

// Host memory under a clock that only its kernels and probes advance, so every figure is exact.
// Its best probes reach 1 GB/s and 1 GFLOP/s.
class ScriptedDevice : public Device {
 public:
  DeviceInfo info() const override {
    return {.name = "scripted",
            .memory_bytes = 1 << 30,
            .last_level_cache_bytes = cache_bytes,
            .timed = timed};
  }
  DeviceMemory allocate(int64_t bytes) override { return host_device().allocate(bytes); }
  void upload(void* to, const void* from, int64_t bytes) override {
    host_device().upload(to, from, bytes);
  }
  void download(void* to, const void* from, int64_t bytes) override { upload(to, from, bytes); }

  TimeSample time(const std::function<void()>& enqueue) override {
    clock = 0;
    enqueue();
    return {clock + (clock > longest_queue ? 1 : 0), throttled, clock > longest_queue};
  }
  std::vector<RoofProbe> probes(Roof, DType) override {
    const auto unsteady = [this, calls = 0]() mutable { clock += ++calls % 2 ? 1 : probe_swing; };
    return {{"poor", 1e9, [this] { clock += 10; }}, {"best", 1e9, unsteady}};
  }
  void push_range(const std::string& name) override { ranges.insert(name); }

  int64_t cache_bytes = 0;
  bool timed = true;
  bool throttled = false;
  double longest_queue = INFINITY;  // in seconds of work; past it, the host costs a second
  double probe_swing = 1;
  double clock = 0;
  std::set<std::string> ranges;
};

// The reference's add, at a price.
struct ScriptedBackend : Backend {
  struct Priced : Kernel {
    KernelInfo info() const override { return inner->info(); }
    void run(void* workspace) override {
      owner->scripted->clock += owner->seconds;
      if (++owner->calls <= owner->honest_calls) inner->run(workspace);
    }
    std::unique_ptr<Kernel> inner;
    ScriptedBackend* owner = nullptr;
  };

  std::string name() const override { return "scripted"; }
  Device& device() override { return *scripted; }
  bool is_peer() const override { return peer; }
  std::optional<std::string> refusal(const Op&) const override { return std::nullopt; }
  std::unique_ptr<Kernel> plan(const Op& op) override {
    auto kernel = std::make_unique<Priced>();
    kernel->inner = open_backends("reference")[0]->plan(op);
    kernel->owner = this;
    return kernel;
  }

  ScriptedDevice* scripted = nullptr;
  double seconds = 0;
  bool peer = false;
  int calls = 0;
  int honest_calls = 1 << 30;
};

class CaseRunner : public testing::Test {
 protected:
  static constexpr double kRoofSeconds = 3 * 4 * 1024 / 1e9;  // three fp32 tensors at 1 GB/s

  ScriptedBackend& add_backend(double seconds) {
    const auto backend = std::make_shared<ScriptedBackend>();
    backend->scripted = &device_;
    backend->seconds = seconds;
    request_.backends.push_back(static_cast<int>(selected_.size()));
    selected_.push_back({backend, "b" + std::to_string(selected_.size())});
    return *backend;
  }

  std::vector<CaseResult> run() {
    RoofMeters meters;
    return run_case(request_, selected_, meters, [](int) {});
  }
  Timing first_timing() { return run()[0].timing.value_or(Timing{}); }

  ScriptedDevice device_;
  std::vector<SelectedBackend> selected_;
  CaseRequest request_{
      .spec = resolve({"suite", "add", {{"dtype", "fp32"}, {"tokens", 4}, {"hidden", 256}}}),
      .limits = {.seconds = 100, .most = 6}};
};

TEST_F(CaseRunner, PlacesATimeUnderTheBestProbe) {
  add_backend(100 * kRoofSeconds);
  const Timing timing = first_timing();
  EXPECT_DOUBLE_EQ(timing.median_s, 100 * kRoofSeconds);
  EXPECT_DOUBLE_EQ(timing.roofline_fraction, 0.01);
  EXPECT_EQ(timing.bound, "memory");
  EXPECT_EQ(timing.roofs.memory, "copy");
  EXPECT_EQ(timing.samples_s.size(), 6);
  EXPECT_THAT(timing.flags, IsEmpty());
  EXPECT_THAT(device_.ranges, testing::IsSupersetOf({std::string("suite"), request_.spec.name()}));
}

TEST_F(CaseRunner, FlagsWhatCannotBeTrusted) {
  add_backend(0.9 * kRoofSeconds);
  EXPECT_THAT(first_timing().flags, testing::ElementsAre("above_roof"));
  device_.probe_swing = 2;
  EXPECT_THAT(first_timing().flags, Contains("noisy"));
  device_.throttled = true;
  EXPECT_THAT(first_timing().flags, Contains("throttled"));
}

TEST_F(CaseRunner, TakesFewerCallsUntilTheHostKeepsUpOrElseSaysSo) {
  const double call = 2 * kRoofSeconds;
  add_backend(call);
  device_.cache_bytes = 1 << 16;
  request_.with_roofs = false;
  ASSERT_GT(first_timing().calls_per_sample, 1);
  device_.longest_queue = 1.5 * call;
  const Timing fewer = first_timing();
  EXPECT_DOUBLE_EQ(fewer.median_s, call);
  EXPECT_THAT(fewer.flags, testing::Not(Contains("launch_time")));
  device_.longest_queue = 0;
  EXPECT_THAT(first_timing().flags, Contains("launch_time"));
}

TEST_F(CaseRunner, ATimeFarAboveTheRoofIsWrong) {
  add_backend(kRoofSeconds / 50);
  const CaseResult result = run()[0];
  EXPECT_EQ(result.status, Status::wrong);
  EXPECT_THAT(result.reason, testing::HasSubstr("50 times the memory roof"));
  EXPECT_FALSE(result.timing);
}

TEST_F(CaseRunner, GivesSpeedOverTheFirstBackend) {
  add_backend(0.4);
  add_backend(0.1);
  const Timing second = run()[1].timing.value_or(Timing{});
  EXPECT_EQ(second.speedup_over, "b0");
  EXPECT_DOUBLE_EQ(second.speedup.value_or(Ratio{}).estimate, 4);
}

TEST_F(CaseRunner, OnlyAPeerIsTimedWhenWrong) {
  add_backend(1).honest_calls = 0;
  add_backend(1).honest_calls = 1;  // passes the check, then stops working
  ScriptedBackend& peer = add_backend(1);
  peer.honest_calls = 0;
  peer.peer = true;
  for (const CaseResult& result : run()) {
    EXPECT_EQ(result.status, Status::wrong);
    EXPECT_EQ(result.timing.has_value(), result.peer);
    EXPECT_EQ(result.fails(), !result.peer);
  }
}

TEST_F(CaseRunner, AnEmulatorGetsAVerdictAndNoTime) {
  device_.timed = false;
  add_backend(1);
  const CaseResult result = run()[0];
  EXPECT_EQ(result.status, Status::passed);
  EXPECT_FALSE(result.timing);
}

TEST(Rounds, EachContenderRunsOnceARoundInChangingOrder) {
  ScriptedDevice device;
  std::string order;
  std::vector<Contender> contenders;
  for (const char name : {'a', 'b', 'c'}) {
    contenders.push_back({&device, [&] { device.clock += 1; }, [&order, name] { order += name; }});
  }
  run_rounds({&contenders[0], &contenders[1], &contenders[2]}, {.seconds = 100, .most = 40});
  std::set<std::string> orders;
  for (size_t at = 3; at < order.size(); at += 3) {
    EXPECT_TRUE(std::ranges::is_permutation(order.substr(at, 3), std::string("abc")));
    orders.insert(order.substr(at, 3));
  }
  EXPECT_EQ(order.size(), 3 + 3 * 40);
  EXPECT_GT(orders.size(), 2);
}

}  // namespace
}  // namespace plumbline
