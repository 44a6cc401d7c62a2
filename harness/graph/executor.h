#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "harness/graph/lowering.h"
#include "harness/graph/weights.h"

namespace plumbline {

// A graph compiled for one back end and step shape: memory planned, every kernel planned, one
// workspace. Tokens, positions and the state's lengths are run-time inputs, so one executor serves
// every decode step. The back end, the weights and the state must outlive it.
class Executor {
 public:
  struct Call {
    std::string name;
    const Node* node;
    Op op;
    std::unique_ptr<Kernel> kernel;
  };

  // Throws InputError if the back end refuses a node.
  Executor(const Graph& graph, Backend& backend, DeviceWeights& weights, const State& state,
           const StepShape& shape);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;

  // Each is [B, T]; `ids` is unused by a graph that starts from an activation. Without `real` there
  // is no padding, and without `axis_positions`, [B, T, axes], every axis has the same.
  void set_tokens(std::span<const int32_t> ids, std::span<const int32_t> positions,
                  std::span<const uint8_t> real = {}, std::span<const int32_t> axis_positions = {});

  // Dense host tensors for the graph's `inputs`, in their order. It comes after set_tokens().
  void set_inputs(std::span<const TensorView> inputs);

  // For the constants that follow the length, where the step is a chunk of a longer prompt.
  void set_whole_length(int64_t length) { whole_length_ = length; }
  // Enqueues the step, after the state has advanced. `after` sees each call while its operands
  // live.
  void run(const std::function<void(const Call&)>& after = {});
  // As run(), in one launch where the kernels allow it. The first call records that.
  void replay();
  // The step, or one call of it, again at the same lengths. Neither waits for the device.
  void repeat(const std::function<void(const Call&)>& after = {});
  void repeat(const Call& call);

  const std::vector<Call>& calls() const { return calls_; }
  // On the device. The graph's inputs and its output keep their memory; others reuse it.
  const TensorView& view(ValueId id) const { return views_[id]; }
  int64_t scratch_bytes() const { return scratch_bytes_; }
  int64_t activation_bytes() const { return activation_bytes_; }

 private:
  void plan_activations();
  void* allocate(int64_t bytes);
  void set_constant(ValueId id, std::vector<float> values);

  Backend& backend_;
  Device& device_;
  LoweredGraph lowered_;
  std::vector<DeviceMemory> memory_;
  std::vector<TensorView> views_;
  std::map<ValueId, std::vector<float>> constants_;  // those that vary, as they are now
  std::vector<Call> calls_;
  std::function<void()> recorded_;
  void* workspace_ = nullptr;
  int64_t scratch_bytes_ = 0;
  int64_t activation_bytes_ = 0;
  int64_t whole_length_ = 0;
};

// A device tensor copied to the host, with its strides.
TensorView download(Device& device, const TensorView& view, HostTensors& storage);

}  // namespace plumbline
