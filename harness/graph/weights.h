#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "harness/backends/device.h"
#include "harness/graph/graph.h"
#include "harness/ops/problem.h"

namespace plumbline {

// A weight's host tensor, in any float dtype, which outlives its users.
using WeightSource = std::function<TensorView(const Value& weight)>;

// A weight or a constant in host memory, as a model of that dtype has it. Copies into `storage`
// only if it must.
TensorView host_weight(const Value& value, const WeightSource& source, DType dtype,
                       HostTensors& storage);

// The weights on a device, loaded when first asked for and shared by every compiled graph.
class DeviceWeights {
 public:
  // Whether a device that can read host memory uses the source's tensors where they lie.
  enum class Mapping : uint8_t { in_place, copy };

  DeviceWeights(Device& device, WeightSource source, DType dtype,
                Mapping mapping = Mapping::in_place);

  TensorView get(const Graph& graph, ValueId id);

 private:
  Device& device_;
  bool in_place_;
  WeightSource source_;
  DType dtype_;
  std::vector<DeviceMemory> memory_;
  std::map<std::string, TensorView> loaded_;
};

}  // namespace plumbline
