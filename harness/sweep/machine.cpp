#include "harness/sweep/machine.h"

#include <algorithm>

#include "harness/sweep/json.h"

namespace plumbline {
namespace {

DeviceRoofs measure_device(Device& device, double seconds) {
  DeviceRoofs measured{device.info()};
  if (!measured.info.timed) return measured;

  RoofMeters meters;
  std::vector<const RoofMeter*> joined;
  std::vector<Contender*> contenders;
  const auto join = [&](std::string_view name, Roof roof, DType dtype) {
    RoofMeter& meter = meters.of(device, roof, dtype);
    meter.join(contenders, [] {});
    joined.push_back(&meter);
    measured.roofs.push_back({std::string(name), roof != Roof::peak_rate});
  };
  join("read", Roof::read_bandwidth, DType::f32);
  join("copy", Roof::copy_bandwidth, DType::f32);
  for (const DType dtype : kComputeDTypes) join(name_of(dtype), Roof::peak_rate, dtype);
  if (!contenders.empty()) {
    measured.noisy = run_rounds(contenders, {.seconds = seconds}) && measured.info.host_memory;
  }
  for (size_t i = 0; i < joined.size(); ++i) measured.roofs[i].reading = joined[i]->reading();
  return measured;
}

}  // namespace

Machine measure_machine(const BackendSelection& selection, double seconds) {
  Machine machine{describe_host()};
  RunContext& context = machine.context;
  for (const SelectedBackend& selected : open_selection(selection)) {
    Device& device = selected.backend->device();
    context.backends.push_back(selected.name);
    if (std::ranges::count(context.devices, device.info().name) > 0) continue;
    context.devices.push_back(device.info().name);
    machine.devices.push_back(measure_device(device, seconds));
  }
  context.threads = host_threads();
  return machine;
}

Roofs measure_read_roofs(Device& device, DType dtype, double seconds) {
  RoofMeter bandwidth(device, Roof::read_bandwidth, DType::f32);
  RoofMeter peak(device, Roof::peak_rate, dtype);
  std::vector<Contender*> contenders;
  for (RoofMeter* meter : {&bandwidth, &peak}) meter->join(contenders, [] {});
  if (!contenders.empty()) run_rounds(contenders, {.seconds = seconds});
  return {"read", bandwidth.reading().rate, peak.reading().rate};
}

std::string machine_json(const Machine& machine) {
  ResultJson json = {{"plumbline_version", kResultVersion}, {"context", machine.context}};
  for (const DeviceRoofs& device : machine.devices) {
    ResultJson roofs = ResultJson::array();
    for (const MachineRoof& roof : device.roofs) {
      roofs.push_back({{"name", roof.name},
                       {roof.bandwidth ? "bytes_per_s" : "flops_per_s", roof.reading.rate},
                       {"spread", roof.reading.spread},
                       {"probe", roof.reading.probe}});
    }
    json["devices"].push_back({{"name", device.info.name},
                               {"memory_bytes", device.info.memory_bytes},
                               {"last_level_cache_bytes", device.info.last_level_cache_bytes},
                               {"noisy", device.noisy},
                               {"roofs", roofs}});
  }
  return json_text(json, 2) + '\n';
}

}  // namespace plumbline
