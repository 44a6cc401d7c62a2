#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "harness/backends/backend.h"
#include "harness/graph/state.h"
#include "harness/layers/decoder_layer/layer_inputs.h"
#include "harness/ranks/ranks.h"
#include "harness/trial/trial.h"

namespace plumbline {

// One copy of a decoder layer on a back end, with its own weights and KV cache.
class LayerRunner {
 public:
  virtual ~LayerRunner() = default;

  // Of the layer as a whole; `workspace_bytes` counts all its state.
  virtual KernelInfo info() const = 0;
  virtual void set_input(const TensorView& x) = 0;
  virtual void enqueue() = 0;
  // Runs once, judging whatever ops can be seen on their own inputs.
  virtual Finding run_judging_ops(uint64_t seed) = 0;
  virtual TensorView output(HostTensors& storage) = 0;
  virtual std::vector<OpTime> profile() { return {}; }
};

// The compiled graph, or the back end's own layer if it has one.
std::unique_ptr<LayerRunner> make_layer_runner(const Case& c, const Graph& graph,
                                               const LayerInputs& inputs, Backend& backend);

inline StateShape layer_state_shape(const Case& c) {
  return {.batch = c.number("batch"), .capacity = c.number("kv_len"), .repeatable = true};
}

// The work of each op of a lowered layer, whose views need no data.
Work layer_op_work(Op op);

// One decoder layer with random weights, on a KV cache that already holds kv_len - q_len
// keys. With `ranks`, this rank's share of it; every rank must then make the same calls.
std::unique_ptr<Workload> make_layer_workload(const Case& c, uint64_t seed, Ranks* ranks = nullptr);

}  // namespace plumbline
