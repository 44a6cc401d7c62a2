#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "harness/cases/work.h"
#include "harness/generate/offload.h"
#include "harness/graph/executor.h"
#include "harness/models/checkpoint.h"

namespace plumbline {

// A checkpoint on a back end. What it refers to must outlive it.
struct LoadedModel {
  LoadedModel(const Checkpoint& checkpoint, Backend& backend, DType dtype, std::vector<Work>& log,
              const Offload& offload = {})
      : checkpoint(checkpoint),
        backend(backend),
        dtype(dtype),
        weights(backend.device(),
                offload.budget ? mapped_weights(checkpoint.weights, dtype, offload.folder)
                               : checkpoint.weights,
                dtype),
        log(log),
        offload(offload) {}

  const Checkpoint& checkpoint;
  Backend& backend;
  DType dtype;
  DeviceWeights weights;
  std::vector<Work>& log;  // gains an entry for each step that runs
  Offload offload;
  std::optional<DType> cache_codes;
  bool cache_rotated = false;
  int64_t page_size = 0;
};

// The index of the node that makes this value.
size_t node_named(const Graph& graph, std::string_view name);
// That of the head's first node, which under an adapter makes only a part of it.
size_t head_start(const Checkpoint& model);
// The nodes [first, end) of a graph. Values keep their ids.
Graph graph_part(Graph graph, size_t first, size_t end);

// A graph over a state, compiled once for each length of step that is asked for.
class Stepper {
 public:
  Stepper(LoadedModel& model, Graph graph, const State& state)
      : model_(model), graph_(std::move(graph)), state_(state) {}

  const Graph& graph() const { return graph_; }
  Executor& executor(int64_t tokens);
  // Runs that executor, and logs its work.
  void run(int64_t tokens, const std::function<void(const Executor::Call&)>& after = {});

 private:
  struct Compiled {
    std::unique_ptr<Executor> executor;
    uint64_t runs = 0;
    // Counted on runs 1, 2, 4, 8, ...: it varies with the experts chosen, but asking for those
    // stalls a GPU.
    Work per_token;
  };

  LoadedModel& model_;
  Graph graph_;
  const State& state_;
  std::map<int64_t, Compiled> compiled_;
};

}  // namespace plumbline
