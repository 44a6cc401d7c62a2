#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "harness/backends/backend.h"
#include "harness/cases/problem.h"
#include "harness/graph/graph.h"

namespace plumbline {

enum class Padding : uint8_t {
  none,
  left,      // expressed as each sequence's first slot
  anywhere,  // expressed as a mask
};

struct CacheShape {
  int64_t batch = 1;
  int64_t capacity = 0;  // slots of each sequence
  Padding padding = Padding::none;
  // If set, no step is longer, and a sliding layer keeps a ring of window + longest_step - 1 slots
  // where that is less than the capacity. See `with_rings`.
  int64_t longest_step = 0;
  std::optional<DType> codes;  // int8 or fp8, for a quantised cache
  bool rotated = false;        // holds the keys and values after a Hadamard rotation
};

// What a cache holds, on the host. It depends on neither the capacity nor the rings.
struct CacheState {
  int64_t length = 0;
  std::vector<uint8_t> real;  // [B, length], 0 for padding
  // "3.keys" and "3.values" for layer 3 and, if quantised, "3.key_scales" and "3.value_scales".
  // Each is dense [B, Hkv, kept, width], and has the last `kept` slots: all, or a layer's window.
  std::map<std::string, TensorView> tensors;
  HostTensors storage;  // for the tensors that do not live elsewhere
};

// The keys and values of each attention layer of a graph, [B, Hkv, S, D] on the device, with the
// lengths and padding that kernels read at run time.
class KvCache {
 public:
  // Attention's operands of the same meaning. A ring is one page for each sequence, which its row
  // of the page table names over and over.
  struct Layer {
    TensorView keys, values;  // viewed as [B, slots held, Hkv, D]
    TensorView key_scales, value_scales;
    TensorView page_table;
    int64_t window = 0;      // the widest of its readers'; 0 if one of them sees everything
    int64_t first_held = 0;  // the slots before this one are lost

    int64_t slots() const { return keys.shape[1] * (page_table ? page_table.width() : 1); }
  };

  KvCache(Device& device, const Graph& graph, DType dtype, const CacheShape& shape);

  // The same views without memory, to ask a back end for support.
  static KvCache layout(const Graph& graph, DType dtype, const CacheShape& shape);

  const CacheShape& shape() const { return shape_; }
  int64_t length() const { return length_; }
  int64_t bytes() const { return bytes_; }
  // For output: "bf16, full length", or "int8, rings of 135 slots in 22 of 26 layers".
  std::string description() const;

  // Claims the next `tokens` slots of each sequence for a prefill chunk or a decode step. `real` is
  // [B, tokens], 0 for padding; empty means none. Throws std::length_error on overflow.
  void advance(int64_t tokens, std::span<const uint8_t> real = {});
  // Forgets the slots from `length` on. A ring can go back by longest_step, and a restored window
  // by 1; throws std::length_error if the next token would need keys that are lost.
  void rewind(int64_t length);
  // Forgets everything, and keeps the memory.
  void reset() { rewind(0); }

  CacheState save() const;
  // Replaces the contents. A state of one sequence goes to every sequence. Throws InputError,
  // having changed nothing, if the state does not fit this cache.
  void restore(const CacheState& state);

  const Layer& layer(int layer) const { return layers_.at(layer); }
  const TensorView& keys(int layer) const { return layers_.at(layer).keys; }
  const TensorView& values(int layer) const { return layers_.at(layer).values; }
  const TensorView& offsets() const { return offsets_; }
  const TensorView& lengths() const { return lengths_; }
  // Each is absent unless the padding calls for it.
  const TensorView& starts() const { return starts_; }
  TensorView mask(int layer, int64_t heads, int64_t tokens) const;

 private:
  KvCache(Device* device, const Graph& graph, DType dtype, const CacheShape& shape);
  void allocate_layer(Layer& layer, DType dtype, int64_t heads, int64_t dim);
  TensorView allocate(DType dtype, const std::vector<int64_t>& shape);
  // Whether this cache's kind of padding can express one sequence's next flags.
  bool can_pad(std::span<const uint8_t> real, bool only_pads_before) const;
  void extend(int64_t tokens, std::span<const uint8_t> real);
  void upload_lengths(int64_t offset);
  void require_fit(const CacheState& state) const;

  Device* device_;
  CacheShape shape_;
  int64_t length_ = 0;
  int64_t bytes_ = 0;
  std::vector<int32_t> leading_pads_;
  std::vector<DeviceMemory> memory_;
  std::map<int, Layer> layers_;
  TensorView offsets_, lengths_, starts_, real_;
};

// The shape with rings for steps of up to `longest_step` tokens or, if the back end refuses them,
// as it is. KvCache::description() says which it became.
CacheShape with_rings(CacheShape shape, int64_t longest_step, const Graph& graph,
                      const Backend& backend, DType dtype);

// A [B, S] mask of keys as attention's [B, H, T, S].
TensorView broadcast_key_mask(const TensorView& keys, int64_t heads, int64_t tokens);

}  // namespace plumbline
