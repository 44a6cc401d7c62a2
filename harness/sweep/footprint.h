#pragma once

#include <cstdint>

#include "harness/backends/device.h"
#include "harness/sweep/results.h"

namespace plumbline {

// The most that this process has had in memory, mapped files included.
int64_t peak_resident_bytes();

// The read bandwidth and the dtype's peak rate, for work that cannot share rounds with the probes.
Roofs measure_read_roofs(Device& device, DType dtype, double seconds);

}  // namespace plumbline
