#pragma once

#include <cstdint>

#include "kernels/cuda/device/args.h"

namespace plumbline::cuda {

// Host memory that the GPU sees too.
struct TimerMailbox {
  volatile uint32_t released;  // the last ticket that the host let through
  volatile uint32_t expired;   // the last that the gate stopped waiting for
  volatile float clock_ghz;
};

struct TimerArgs {
  TimerMailbox* mailbox;
  uint32_t ticket;
};

// Holds the stream until its ticket is released, or for 20 ms: the host may itself be waiting for
// the stream, as it does when the launch queue is full or a kernel synchronises.
Entry<TimerArgs> gate_kernel();
// Counts a multiprocessor's cycles over 100 microseconds.
Entry<TimerArgs> clock_kernel();

}  // namespace plumbline::cuda
