#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "harness/backends/device.h"
#include "harness/cases/problem.h"
#include "harness/graph/graph.h"

namespace plumbline {

// Gives a weight's host tensor, in any float dtype, which outlives its users.
struct WeightSource : std::function<TensorView(const Value& weight)> {
  using function::function;

  // For a weight that is not stored as one dense tensor: tensors whose rows, end to end, are its
  // rows. It is put together only while it is needed. Empty for any other weight.
  std::function<std::vector<TensorView>(const Value& weight)> pieces = [](const Value&) {
    return std::vector<TensorView>();
  };
};

// Dense, of the same shape.
TensorView copy_as(DType dtype, const TensorView& from, HostTensors& storage);

// These rows of a matrix, with zeros for -1. Absent if it is.
TensorView gather_rows(const TensorView& from, std::span<const int64_t> rows, HostTensors& storage);

// The reference reads any dtype, and so needs no fp32 copy of 16-bit values.
enum class Widening : uint8_t { as_the_model, never };

// A weight or a constant in host memory, with the values that a model of that dtype has. Copies
// into `storage` only if it must.
TensorView host_weight(const Value& value, const WeightSource& source, DType dtype,
                       HostTensors& storage, Widening widening = Widening::as_the_model);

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
