#include "harness/sweep/footprint.h"

#include <cstdlib>

#include "harness/backends/host_device.h"
#include "harness/sweep/roofs.h"

namespace plumbline {

// getrusage would count the parent's memory too, from before the exec.
int64_t peak_resident_bytes() {
  return std::atoll(proc_field("/proc/self/status", "VmHWM").c_str()) * 1024;
}

Roofs measure_read_roofs(Device& device, DType dtype, double seconds) {
  RoofMeter bandwidth(device, Roof::read_bandwidth, DType::f32);
  RoofMeter peak(device, Roof::peak_rate, dtype);
  std::vector<Contender*> contenders;
  for (RoofMeter* meter : {&bandwidth, &peak}) meter->join(contenders, [] {});
  if (!contenders.empty()) run_rounds(contenders, {.seconds = seconds});
  return {"read", bandwidth.reading().rate, peak.reading().rate};
}

}  // namespace plumbline
