#pragma once

#include "harness/graph/state.h"

namespace plumbline {

// What a graph's recurrent nodes carry, beside the state of its other nodes. Each step overwrites
// it, so it can go back only to the start.
//
// It saves "3.NAME" for the op of that name in layer 3.
class RecurrentState final : public State {
 public:
  RecurrentState(Device* device, const Graph& graph, DType dtype, std::unique_ptr<State> others);

  std::string description() const override;
  void attach(Graph& graph, int64_t tokens) const override;
  Work work_of_reader(const Op& op) const override;
  void rewind(int64_t length) override;
  SavedState save() const override;
  void restore(const SavedState& state) override;

  // Dense, on the device.
  const TensorView& held_by(const Node& node) const { return held_.at(name_of_held(node)).read; }

 private:
  void claim(int64_t tokens, std::span<const uint8_t> real,
             std::span<const uint8_t> blocks) override;

  struct Held {
    TensorView read, written;
  };

  static std::string name_of_held(const Node& node);
  void clear();

  Device* device_;
  std::unique_ptr<State> others_;
  std::vector<DeviceMemory> memory_;
  std::map<std::string, Held> held_;
};

// The shape of a recurrent node's state.
TensorView state_layout(const Graph& graph, const Node& node, DType dtype, int64_t batch);

}  // namespace plumbline
