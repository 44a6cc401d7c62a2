#include "kernels/cuda/gpu/timing_kernels.h"
#include "kernels/cuda/ptx/threads.cuh"

namespace plumbline::cuda {
namespace {

__global__ void hold_stream(TimerArgs args) {
  const uint64_t start = nanoseconds();
  while (args.mailbox->released != args.ticket) {
    if (nanoseconds() - start < 20'000'000) continue;
    args.mailbox->expired = args.ticket;
    return;
  }
}

__global__ void measure_clock(TimerArgs args) {
  const uint64_t start = nanoseconds();
  const long long first_cycle = clock64();
  uint64_t elapsed = 0;
  while (elapsed < 100'000) elapsed = nanoseconds() - start;
  args.mailbox->clock_ghz = static_cast<float>(clock64() - first_cycle) / elapsed;
}

}  // namespace

Entry<TimerArgs> gate_kernel() { return hold_stream; }
Entry<TimerArgs> clock_kernel() { return measure_clock; }

}  // namespace plumbline::cuda
