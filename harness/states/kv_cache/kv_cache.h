#pragma once

#include "harness/backends/device.h"
#include "harness/graph/state.h"

namespace plumbline {

// The keys and values of each attention layer of a graph, [B, Hkv, S, D] on the device, with the
// lengths and padding that kernels read at run time. A layer of latent attention has only
// keys, its compressed rows.
//
// It saves "3.keys" and "3.values" for layer 3 and, if quantised, "3.key_scales" and
// "3.value_scales". Each has the last `kept` slots: all, or a layer's window.
class KvCache final : public State {
 public:
  // Attention's operands of the same meaning. A ring is one page for each sequence, which its row
  // of the page table names over and over. Otherwise the sequences take pages in turn.
  struct Layer {
    TensorView keys, values;  // viewed as [B, slots held, Hkv, D]
    TensorView key_scales, value_scales;
    TensorView page_table;
    bool is_ring = false;
    int64_t window = 0;      // the widest of its readers'; 0 if one of them sees everything
    int64_t first_held = 0;  // the slots before this one are lost

    int64_t slots() const { return keys.shape[1] * (page_table ? page_table.width() : 1); }
    int64_t page_of(int64_t sequence, int64_t slot) const {
      return page_table && !is_ring ? slot / keys.shape[1] * page_table.shape[0] + sequence
                                    : sequence;
    }
  };

  KvCache(Device* device, const Graph& graph, DType dtype, const StateShape& shape);

  // "bf16, full length", or "int8, rings of 135 slots in 22 of 26 layers".
  std::string description() const override;
  void attach(Graph& graph, int64_t tokens) const override;
  Work work_of_reader(const Op& op) const override;
  // A ring can go back by longest_step, and a restored window by 1.
  void rewind(int64_t length) override;
  SavedState save() const override;
  void restore(const SavedState& state) override;

  const TensorView& keys(int layer) const { return layers_.at(layer).keys; }
  const TensorView& values(int layer) const { return layers_.at(layer).values; }

 private:
  void claim(int64_t tokens, std::span<const uint8_t> real,
             std::span<const uint8_t> blocks) override;
  void allocate_layer(Layer& layer, DType dtype, int64_t heads, int64_t dim, bool has_values);
  TensorView allocate(DType dtype, const std::vector<int64_t>& shape);
  // [B, tokens, slots], or absent if the op needs none.
  TensorView mask_for(const Sight& sight, int64_t tokens) const;
  // Whether this cache's kind of padding can express one sequence's next flags.
  bool can_pad(std::span<const uint8_t> real, bool only_pads_before) const;
  void extend(int64_t tokens, std::span<const uint8_t> real);
  void upload_lengths(int64_t offset);
  void require_fit(const SavedState& state) const;

  Device* device_;
  std::vector<int32_t> leading_pads_;
  std::vector<DeviceMemory> memory_;
  std::map<int, Layer> layers_;
  int64_t most_slots_ = 0;
  std::vector<uint8_t> real_on_host_;  // [B, capacity], if a node has a sight
  // By the length of the step. Only those that are attached take memory.
  mutable std::map<std::pair<int64_t, Sight>, DeviceMemory> masks_;
  TensorView offsets_, lengths_;
  TensorView starts_, real_;  // each is absent unless the padding calls for it
};

}  // namespace plumbline
