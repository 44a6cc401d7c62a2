#include "kernels/cuda/gpu/gpu_timer.h"

namespace plumbline::cuda {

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
  return time_queued(replay ? runtime_.record(enqueue) : enqueue);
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
