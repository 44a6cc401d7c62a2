#pragma once

#include <map>
#include <memory>
#include <span>

#include "harness/backends/device.h"
#include "harness/cases/work.h"
#include "harness/graph/graph.h"

namespace plumbline {

enum class Padding : uint8_t {
  none,
  left,      // expressed as each sequence's first slot
  anywhere,  // expressed as a mask
};

struct StateShape {
  int64_t batch = 1;
  int64_t capacity = 0;  // slots of each sequence
  Padding padding = Padding::none;
  // If set, no step is longer, and a sliding layer keeps a ring of window + longest_step - 1 slots
  // where that is less than the capacity. See `with_rings`.
  int64_t longest_step = 0;
  std::optional<DType> codes;  // int8 or fp8, for a quantised cache
  bool rotated = false;        // holds the keys and values after an orthogonal rotation
  int64_t page_size = 0;       // if set, a cache that is no ring lies in pages of this many slots
  // A step may be run again, and gives the same. What it would carry on is written apart, and lost.
  bool repeatable = false;
  int64_t prefix = 0;  // the first slots, which restore() fills from an earlier stage
};

// What a state holds, on the host. It depends on neither the capacity nor the rings.
struct SavedState {
  int64_t length = 0;
  std::vector<uint8_t> real;                  // [B, length], 0 for padding
  std::map<std::string, TensorView> tensors;  // each is dense [B, heads, kept slots, width]
  HostTensors storage;                        // for the tensors that do not live elsewhere
};

// What a graph's sequences carry from one step to the next, on a device.
class State {
 public:
  virtual ~State() = default;

  const StateShape& shape() const { return shape_; }
  int64_t length() const { return length_; }
  int64_t bytes() const { return bytes_; }
  virtual std::string description() const = 0;

  // Makes the graph's nodes read and update this state, in steps of `tokens`.
  virtual void attach(Graph& graph, int64_t tokens) const = 0;
  // Of such a node's op at the present length, without asking the device.
  virtual Work work_of_reader(const Op& op) const = 0;

  // Claims the next `tokens` slots of each sequence for a prefill chunk or a decode step. `real` is
  // [B, tokens], 0 for padding; empty means none. `blocks` is as in StepSlots. Throws
  // std::length_error on overflow.
  void advance(int64_t tokens, std::span<const uint8_t> real,
               std::span<const uint8_t> blocks = {}) {
    claim(tokens, real, blocks);
  }
  // Forgets the slots from `length` on. Throws std::length_error if the next token would need what
  // is lost.
  virtual void rewind(int64_t length) = 0;

  virtual SavedState save() const = 0;
  // Replaces the contents. What one sequence saved goes to every sequence. Throws InputError,
  // having changed nothing, if it does not fit.
  virtual void restore(const SavedState& state) = 0;

 protected:
  explicit State(const StateShape& shape) : shape_(shape) {}

  virtual void claim(int64_t tokens, std::span<const uint8_t> real,
                     std::span<const uint8_t> blocks) = 0;

  StateShape shape_;
  int64_t length_ = 0;
  int64_t bytes_ = 0;
};

// Of the kind that the graph needs. With no device it has no memory, which is enough to ask its
// size, or a back end for support.
std::unique_ptr<State> make_state(Device* device, const Graph& graph, DType dtype,
                                  const StateShape& shape);

// The state with which a graph's nodes begin, if they have a prefix. `real` is [batch, slots], and
// each of the values has a row for each of those.
SavedState prefix_state(const Graph& graph, const std::map<ValueId, TensorView>& values,
                        int64_t batch, std::vector<uint8_t> real);

// A [B, S] mask of keys as [B, H, T, S].
inline TensorView broadcast_key_mask(const TensorView& keys, int64_t heads, int64_t tokens) {
  return {keys.data,
          keys.dtype,
          4,
          {keys.shape[0], heads, tokens, keys.shape[1]},
          {keys.strides[0], 0, 0, 1}};
}

}  // namespace plumbline
