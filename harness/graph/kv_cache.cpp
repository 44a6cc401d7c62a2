#include "harness/graph/kv_cache.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

namespace plumbline {

KvCache::KvCache(Device& device, const Graph& graph, DType dtype, const CacheShape& shape)
    : KvCache(&device, graph, dtype, shape) {}

KvCache KvCache::layout(const Graph& graph, DType dtype, const CacheShape& shape) {
  return {nullptr, graph, dtype, shape};
}

KvCache::KvCache(Device* device, const Graph& graph, DType dtype, const CacheShape& shape)
    : device_(device), shape_(shape), leading_pads_(shape.batch) {
  for (const Node& node : graph.nodes) {
    const int layer = node.kv_layer.value_or(node.layer);
    if (!node.is<AttentionParams>() || layers_.contains(layer)) continue;
    const Binding& k = node.input("k");
    const std::vector<int64_t> size = {shape.batch, k.heads, shape.capacity,
                                       graph.values[k.value].features() / k.heads};
    layers_[layer] = {allocate(dtype, size).transposed(1, 2),
                      allocate(dtype, size).transposed(1, 2)};
    bytes_ += 2 * keys(layer).span_bytes();
  }
  offsets_ = allocate(DType::i32, {shape.batch});
  lengths_ = allocate(DType::i32, {shape.batch});
  if (shape.padding == Padding::left) starts_ = allocate(DType::i32, {shape.batch});
  if (shape.padding == Padding::anywhere)
    real_ = allocate(DType::boolean, {shape.batch, shape.capacity});
}

TensorView KvCache::allocate(DType dtype, const std::vector<int64_t>& shape) {
  TensorView view = TensorView::dense(nullptr, dtype, shape);
  if (device_ != nullptr)
    view.data = memory_.emplace_back(device_->allocate(view.span_bytes())).get();
  return view;
}

void KvCache::advance(int64_t tokens, std::span<const uint8_t> real) {
  if (length_ + tokens > shape_.capacity) {
    throw std::length_error(fmt::format("the KV cache overflows: {} tokens after {}, in {} slots",
                                        tokens, length_, shape_.capacity));
  }
  const std::vector<uint8_t> all_real(real.empty() ? shape_.batch * tokens : 0, 1);
  if (real.empty()) real = all_real;
  for (int64_t b = 0; b < shape_.batch; ++b) {
    const auto own = real.subspan(b * tokens, tokens);
    const int64_t leading =
        starts_ && leading_pads_[b] == length_
            ? std::ranges::find_if(own, [](uint8_t flag) { return flag != 0; }) - own.begin()
            : 0;
    if (!real_ && std::ranges::count(own, 0) != leading) {
      throw std::invalid_argument("the KV cache was not made for this padding");
    }
    leading_pads_[b] += static_cast<int32_t>(leading);
    if (real_) device_->upload(real_.bytes_at(b * shape_.capacity + length_), own.data(), tokens);
  }
  const auto upload = [&](const TensorView& view, const std::vector<int32_t>& values) {
    if (view) device_->upload(view.data, values.data(), view.span_bytes());
  };
  upload(offsets_, std::vector(shape_.batch, static_cast<int32_t>(length_)));
  length_ += tokens;
  upload(lengths_, std::vector(shape_.batch, static_cast<int32_t>(length_)));
  upload(starts_, leading_pads_);
}

void KvCache::reset() {
  length_ = 0;
  std::ranges::fill(leading_pads_, 0);
}

TensorView KvCache::mask(int64_t heads, int64_t tokens) const {
  return real_ ? broadcast_key_mask(real_, heads, tokens) : TensorView{};
}

TensorView broadcast_key_mask(const TensorView& keys, int64_t heads, int64_t tokens) {
  return {keys.data,
          keys.dtype,
          4,
          {keys.shape[0], heads, tokens, keys.shape[1]},
          {keys.strides[0], 0, 0, 1}};
}

}  // namespace plumbline
