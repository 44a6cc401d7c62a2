#pragma once

#include <string>
#include <vector>

#include "harness/sweep/backend_selection.h"
#include "harness/sweep/results.h"
#include "harness/sweep/roofs.h"

namespace plumbline {

struct MachineRoof {
  std::string name;  // "read", "copy", or a dtype for its peak rate
  bool bandwidth = false;
  RoofReading reading;
};

struct DeviceRoofs {
  DeviceInfo info;
  std::vector<MachineRoof> roofs;  // none on an emulator
  bool noisy = false;
};

struct Machine {
  RunContext context;
  std::vector<DeviceRoofs> devices;
};

// Every roof of the selected back ends' devices, measured in the same rounds.
Machine measure_machine(const BackendSelection& selection, double seconds);

// The read bandwidth and the dtype's peak rate, for work that cannot share rounds with the probes.
Roofs measure_read_roofs(Device& device, DType dtype, double seconds);

std::string machine_json(const Machine& machine);

// The date, a new run id, this host and this build. The rest is for the caller to fill in.
RunContext describe_host();

std::string plumbline_release();

// The most that this process has had in memory, mapped files included.
int64_t peak_resident_bytes();

// How long this process's threads have been ready to run but kept off a core, in all.
double seconds_waited_for_a_core();

}  // namespace plumbline
