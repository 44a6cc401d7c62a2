#include "kernels/cuda/gpu/gpu_timer.h"

namespace plumbline::cuda {
namespace {

using Graph = Owned<cudaGraph_t, cudaGraphDestroy>;
using Replay = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

Replay capture(cudaStream_t stream, const std::function<void()>& enqueue) {
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), "cudaStreamBeginCapture");
  std::exception_ptr failure;
  try {
    enqueue();
  } catch (...) {
    failure = std::current_exception();
  }
  // The capture must end either way, or the stream is lost to the cases that follow.
  cudaGraph_t captured = nullptr;
  const cudaError_t ended = cudaStreamEndCapture(stream, &captured);
  const Graph graph(captured);
  if (failure) std::rethrow_exception(failure);
  check(ended, "cudaStreamEndCapture");

  cudaGraphExec_t instance = nullptr;
  check(cudaGraphInstantiateWithFlags(&instance, graph.get(), 0), "cudaGraphInstantiateWithFlags");
  Replay replay(instance);
  check(cudaGraphUpload(instance, stream), "cudaGraphUpload");
  return replay;
}

}  // namespace

GpuTimer::GpuTimer(GpuRuntime& runtime) : runtime_(runtime) {
  for (Event* owned : {&start_, &stop_}) {
    cudaEvent_t event = nullptr;
    check(cudaEventCreate(&event), "cudaEventCreate");
    owned->reset(event);
  }
  // With unified addressing, the GPU reaches pinned memory through the host's own pointer.
  void* pinned = nullptr;
  check(cudaHostAlloc(&pinned, sizeof(TimerMailbox), cudaHostAllocMapped), "cudaHostAlloc");
  mailbox_.reset(new (pinned) TimerMailbox{});
}

GpuTimer::Sample GpuTimer::time(const std::function<void()>& enqueue, bool replay) {
  if (!replay) return time_queued(enqueue);
  const Replay graph = capture(runtime_.stream(), enqueue);
  return time_queued(
      [&] { check(cudaGraphLaunch(graph.get(), runtime_.stream()), "cudaGraphLaunch"); });
}

// If `enqueue` throws, the gate opens by itself.
GpuTimer::Sample GpuTimer::time_queued(const std::function<void()>& enqueue) {
  const TimerArgs args = {mailbox_.get(), ++ticket_};
  runtime_.launch(gate_kernel(), {1, 1}, args);
  check(cudaEventRecord(start_.get(), runtime_.stream()), "cudaEventRecord");
  enqueue();
  check(cudaEventRecord(stop_.get(), runtime_.stream()), "cudaEventRecord");
  mailbox_->released = ticket_;
  runtime_.launch(clock_kernel(), {1, 1}, args);
  check(cudaStreamSynchronize(runtime_.stream()), "cudaStreamSynchronize");
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start_.get(), stop_.get()), "cudaEventElapsedTime");
  return {milliseconds / 1e3, mailbox_->clock_ghz, mailbox_->expired == ticket_};
}

}  // namespace plumbline::cuda
