// What the GPU's host code asks of the CUDA runtime, in what order, and what it does when a call
// fails. The runtime here is a mock, so this says nothing of how a real one answers.

#include <gmock/gmock.h>

#include "kernels/cuda/gpu/gpu_timer.h"

namespace plumbline::cuda {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

struct MockGpu {
  int major = 9;
  std::string failing;  // this call fails once
  cudaError_t failure = cudaErrorInvalidValue;
  std::vector<std::string> calls;
  TimerMailbox mailbox{};
  uint32_t gate_ticket = 0;

  cudaError_t note(const std::string& call) {
    calls.push_back(call + (mailbox.released != gate_ticket ? " (held)" : ""));
    if (call != failing) return cudaSuccess;
    failing.clear();
    return failure;
  }
} mock;

void mock_gate(TimerArgs /*args*/) { mock.calls.emplace_back("never runs: gate"); }
void mock_clock(TimerArgs /*args*/) { mock.calls.emplace_back("never runs: clock"); }
void mock_work(int /*args*/) {}

class GpuHost : public testing::Test {
 protected:
  GpuHost() { mock.calls.clear(); }

  const bool reset = (mock = {}, true);
  GpuRuntime runtime;
  GpuTimer timer{runtime};
  const std::function<void()> work = [this] { runtime.launch(mock_work, {}, 0); };
};

TEST_F(GpuHost, HoldsTheStreamUntilTheWorkAndBothEventsAreQueued) {
  const GpuTimer::Sample sample = timer.time(work, false);
  EXPECT_THAT(mock.calls, ElementsAre("gate (held)", "event (held)", "launch (held)",
                                      "event (held)", "clock", "synchronize"));
  EXPECT_DOUBLE_EQ(sample.seconds, 0.25e-3);
  EXPECT_DOUBLE_EQ(sample.clock_ghz, 1.5);
}

TEST_F(GpuHost, ReplaysOnlyTheGraphBetweenTheEvents) {
  timer.time(work, true);
  EXPECT_THAT(mock.calls, ElementsAre("begin capture", "launch", "end capture", "instantiate",
                                      "upload graph", "gate (held)", "event (held)",
                                      "replay (held)", "event (held)", "clock", "synchronize"));
}

TEST_F(GpuHost, EndsACaptureThatFailsAndTimesTheNextCase) {
  mock.failing = "launch";
  EXPECT_THAT([&] { timer.time(work, true); },
              ThrowsMessage<std::runtime_error>(HasSubstr("cudaLaunchKernelExC: mock error")));
  EXPECT_THAT(mock.calls, ElementsAre("begin capture", "launch", "clear error", "end capture"));
  EXPECT_GT(timer.time(work, true).seconds, 0);
}

TEST_F(GpuHost, ChecksEveryCallOfATimedRun) {
  for (const char* call : {"begin capture", "end capture", "instantiate", "upload graph", "gate",
                           "event", "replay", "clock", "synchronize"}) {
    mock.failing = call;
    EXPECT_THROW(timer.time(work, true), std::runtime_error) << call;
  }
}

TEST_F(GpuHost, RunsOutOfMemoryAsBadAlloc) {
  mock.failing = "malloc";
  mock.failure = cudaErrorMemoryAllocation;
  EXPECT_THROW(runtime.allocate(1), std::bad_alloc);
}

TEST_F(GpuHost, TellsWhenTheGateStoppedWaiting) {
  EXPECT_TRUE(timer.time([] { mock.mailbox.expired = mock.gate_ticket; }, false).waited_for_host);
  EXPECT_FALSE(timer.time(work, false).waited_for_host);
}

TEST_F(GpuHost, AsksForSharedMemoryWheneverAKernelNeedsMore) {
  runtime.launch(mock_work, {1, 32, 100 << 10}, 0);
  runtime.launch(mock_work, {1, 32, 100 << 10, true}, 0);
  runtime.launch(mock_work, {1, 32, 200 << 10}, 0);
  runtime.launch(mock_work, {1, 32, 60 << 10}, 0);
  EXPECT_THAT(mock.calls, ElementsAre("allow 102400", "launch", "early launch", "allow 204800",
                                      "launch", "launch"));
}

TEST_F(GpuHost, PicksKernelsThatTheGpuCanRun) {
  EXPECT_EQ(runtime.chip().arch, Arch::sm90a);
  EXPECT_EQ(GpuRuntime(Arch::sm80).chip().arch, Arch::sm80);
  for (const int major : {8, 10}) {
    mock.major = major;
    EXPECT_EQ(GpuRuntime().chip().arch, Arch::sm80);
    EXPECT_THROW(GpuRuntime{Arch::sm90a}, std::runtime_error);
  }
  mock.major = 7;
  EXPECT_THAT([] { GpuRuntime(); },
              ThrowsMessage<std::runtime_error>(HasSubstr("has compute capability 7.0")));
}

}  // namespace

Entry<TimerArgs> gate_kernel() { return mock_gate; }
Entry<TimerArgs> clock_kernel() { return mock_clock; }
LtHandle make_lt_handle() { return nullptr; }
std::shared_ptr<const GemmPlan> make_lt_plan(cublasLtHandle_t, const cudaStream_t&, const Gemm&,
                                             int64_t) {
  return nullptr;
}

extern "C" {

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* kernel, void** args) {
  if (kernel == reinterpret_cast<const void*>(mock_gate)) {
    mock.gate_ticket = static_cast<TimerArgs*>(*args)->ticket;
    return mock.note("gate");
  }
  if (kernel == reinterpret_cast<const void*>(mock_clock)) {
    static_cast<TimerArgs*>(*args)->mailbox->clock_ghz = 1.5;
    return mock.note("clock");
  }
  return mock.note(config->numAttrs > 0 ? "early launch" : "launch");
}
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  properties->major = mock.major;
  return cudaSuccess;
}
cudaError_t cudaHostAlloc(void** memory, size_t, unsigned) {
  *memory = &mock.mailbox;
  return cudaSuccess;
}
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t, cudaEvent_t) {
  *milliseconds = 0.25;
  return cudaSuccess;
}
cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int bytes) {
  return mock.note("allow " + std::to_string(bytes));
}
const char* cudaGetErrorString(cudaError_t) { return "mock error"; }
const char* cudaGetErrorName(cudaError_t) { return "cudaErrorMock"; }

// clang-format off
cudaError_t cudaGetLastError() { return mock.note("clear error"); }
cudaError_t cudaMalloc(void**, size_t) { return mock.note("malloc"); }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return mock.note("synchronize"); }
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return mock.note("event"); }
cudaError_t cudaStreamBeginCapture(cudaStream_t, cudaStreamCaptureMode) {
  return mock.note("begin capture"); }
cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t*) { return mock.note("end capture"); }
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t*, cudaGraph_t, unsigned long long) {
  return mock.note("instantiate"); }
cudaError_t cudaGraphUpload(cudaGraphExec_t, cudaStream_t) { return mock.note("upload graph"); }
cudaError_t cudaGraphLaunch(cudaGraphExec_t, cudaStream_t) { return mock.note("replay"); }

cudaError_t cudaGetDevice(int*) { return cudaSuccess; }
cudaError_t cudaStreamCreate(cudaStream_t*) { return cudaSuccess; }
cudaError_t cudaEventCreate(cudaEvent_t*) { return cudaSuccess; }
cudaError_t cudaMemcpyAsync(void*, const void*, size_t, cudaMemcpyKind, cudaStream_t) {
  return cudaSuccess; }
cudaError_t cudaGetDriverEntryPointByVersion(const char*, void**, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult*) { return cudaSuccess; }
cudaError_t cudaFree(void*) { return cudaSuccess; }
cudaError_t cudaFreeHost(void*) { return cudaSuccess; }
cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaGraphDestroy(cudaGraph_t) { return cudaSuccess; }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t) { return cudaSuccess; }
// clang-format on

}  // extern "C"
}  // namespace plumbline::cuda
