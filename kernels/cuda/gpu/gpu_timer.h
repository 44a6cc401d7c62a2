#pragma once

#include <functional>

#include "kernels/cuda/gpu/gpu_runtime.h"
#include "kernels/cuda/gpu/timing_kernels.h"

namespace plumbline::cuda {

// Times work between two events. The stream is held until all of it is queued, so the host's time
// to launch it is not counted.
class GpuTimer {
 public:
  struct Sample {
    double seconds;
    double clock_ghz;      // right after the work
    bool waited_for_host;  // the gate expired, so `seconds` may include launches
  };

  explicit GpuTimer(GpuRuntime& runtime);

  // With `replay`, what `enqueue` launches is captured and run as one CUDA graph, which shortens
  // the gaps between short kernels. It may then only launch.
  Sample time(const std::function<void()>& enqueue, bool replay);

 private:
  using Event = Owned<cudaEvent_t, cudaEventDestroy>;

  Sample time_queued(const std::function<void()>& enqueue);

  GpuRuntime& runtime_;
  Event start_, stop_;
  Owned<TimerMailbox*, cudaFreeHost> mailbox_;
  uint32_t ticket_ = 0;
};

}  // namespace plumbline::cuda
