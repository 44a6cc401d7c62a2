#include "harness/states/kv_cache/kv_cache.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <stdexcept>

#include "harness/ops/cache_append/cache_format.h"

namespace plumbline {
namespace {

int64_t count_leading_pads(std::span<const uint8_t> real) {
  return std::ranges::find_if(real, [](uint8_t flag) { return flag != 0; }) - real.begin();
}

}  // namespace

KvCache::KvCache(Device* device, const Graph& graph, DType dtype, const StateShape& shape)
    : State(shape), device_(device), leading_pads_(shape.batch) {
  std::map<int, const Binding*> keys;
  for (const Node& node : graph.nodes) {
    if (!node.is<AttentionParams>()) continue;
    const int number = node.kv_layer.value_or(node.layer);
    const int64_t window = std::get<AttentionParams>(node.op).window;
    const bool first = keys.emplace(number, &node.input("k")).second;
    int64_t& widest = layers_[number].window;
    widest = first || (widest > 0 && window > 0) ? std::max(widest, window) : 0;
  }
  int64_t most_slots = shape.capacity;
  for (const auto& [number, k] : keys) {
    allocate_layer(layers_[number], dtype, k->heads, graph.values[k->value].features() / k->heads);
    most_slots = std::max(most_slots, layers_[number].slots());
  }
  offsets_ = allocate(DType::i32, {shape.batch});
  lengths_ = allocate(DType::i32, {shape.batch});
  if (shape.padding == Padding::left) starts_ = allocate(DType::i32, {shape.batch});
  if (shape.padding == Padding::anywhere)
    real_ = allocate(DType::boolean, {shape.batch, most_slots});
}

void KvCache::allocate_layer(Layer& layer, DType dtype, int64_t heads, int64_t dim) {
  const int64_t ring = std::min(layer.window, shape_.capacity) + shape_.longest_step - 1;
  const bool is_ring = layer.window > 0 && shape_.longest_step > 0 && ring < shape_.capacity;
  const auto cached = [&](DType element, int64_t width) {
    const TensorView view =
        allocate(element, {shape_.batch, heads, is_ring ? ring : shape_.capacity, width});
    bytes_ += view.span_bytes();
    return view.transposed(1, 2);
  };
  layer.keys = cached(shape_.codes.value_or(dtype), dim);
  layer.values = cached(layer.keys.dtype, dim);
  if (shape_.codes) {
    layer.key_scales = cached(DType::f32, usual_scale_count(layer.keys.dtype, dim));
    layer.value_scales = cached(DType::f32, layer.key_scales.width());
  }
  if (!is_ring) return;

  const int64_t turns = (shape_.capacity + ring - 1) / ring;
  layer.page_table = allocate(DType::i32, {shape_.batch, turns});
  for (int32_t b = 0; b < shape_.batch && device_ != nullptr; ++b) {
    device_->upload(layer.page_table.bytes_at(b * turns), std::vector(turns, b).data(),
                    turns * size_of(DType::i32));
  }
}

TensorView KvCache::allocate(DType dtype, const std::vector<int64_t>& shape) {
  TensorView view = TensorView::dense(nullptr, dtype, shape);
  if (device_ != nullptr)
    view.data = memory_.emplace_back(device_->allocate(view.span_bytes())).get();
  return view;
}

std::string KvCache::description() const {
  if (layers_.empty()) return "empty";
  std::set<int64_t> sizes;
  int rings = 0;
  bool slides = false;
  for (const auto& [number, layer] : layers_) {
    slides = slides || (layer.window > 0 && layer.window < shape_.capacity);
    if (!layer.page_table) continue;
    sizes.insert(layer.keys.shape[1]);
    ++rings;
  }
  const std::string format = fmt::format("{}{}", name_of(layers_.begin()->second.keys.dtype),
                                         shape_.rotated ? " rotated" : "");
  if (rings == 0)
    return format + (slides ? ", full length in sliding layers too" : ", full length");
  return fmt::format("{}, rings of {} slots in {} of {} layers", format, fmt::join(sizes, " or "),
                     rings, layers_.size());
}

bool KvCache::can_pad(std::span<const uint8_t> real, bool only_pads_before) const {
  return real_ || std::ranges::count(real, 0) ==
                      (starts_ && only_pads_before ? count_leading_pads(real) : 0);
}

void KvCache::advance(int64_t tokens, std::span<const uint8_t> real) {
  if (length_ + tokens > shape_.capacity) {
    throw std::length_error(fmt::format("the KV cache overflows: {} tokens after {}, in {} slots",
                                        tokens, length_, shape_.capacity));
  }
  if (shape_.longest_step > 0 && tokens > shape_.longest_step) {
    throw std::length_error(fmt::format(
        "the KV cache was made for steps of up to {} tokens, not {}", shape_.longest_step, tokens));
  }
  const std::vector<uint8_t> all_real(real.empty() ? shape_.batch * tokens : 0, 1);
  if (real.empty()) real = all_real;
  for (int64_t b = 0; b < shape_.batch; ++b) {
    if (!can_pad(real.subspan(b * tokens, tokens), leading_pads_[b] == length_))
      throw std::invalid_argument("the KV cache was not made for this padding");
  }
  extend(tokens, real);
}

void KvCache::extend(int64_t tokens, std::span<const uint8_t> real) {
  for (int64_t b = 0; b < shape_.batch && tokens > 0; ++b) {
    const auto own = real.subspan(b * tokens, tokens);
    if (starts_ && leading_pads_[b] == length_)
      leading_pads_[b] += static_cast<int32_t>(count_leading_pads(own));
    if (real_) device_->upload(real_.bytes_at(b * real_.width() + length_), own.data(), tokens);
  }
  length_ += tokens;
  for (auto& [number, layer] : layers_)
    layer.first_held = std::max(layer.first_held, length_ - layer.keys.shape[1]);
  upload_lengths(length_ - tokens);
}

void KvCache::upload_lengths(int64_t offset) {
  const auto upload = [&](const TensorView& view, const std::vector<int32_t>& values) {
    if (view) device_->upload(view.data, values.data(), view.span_bytes());
  };
  upload(offsets_, std::vector(shape_.batch, static_cast<int32_t>(offset)));
  upload(lengths_, std::vector(shape_.batch, static_cast<int32_t>(length_)));
  upload(starts_, leading_pads_);
}

void KvCache::rewind(int64_t length) {
  const auto lacks_keys = [&](const auto& entry) {
    const Layer& layer = entry.second;
    return length > 0 && layer.first_held > std::max<int64_t>(length - layer.window + 1, 0);
  };
  if (length < 0 || length > length_ || std::ranges::any_of(layers_, lacks_keys)) {
    throw std::length_error(
        fmt::format("the KV cache cannot go back from {} tokens to {}", length_, length));
  }
  length_ = length;
  for (int32_t& pads : leading_pads_) pads = std::min(pads, static_cast<int32_t>(length));
  for (auto& [number, layer] : layers_) layer.first_held = std::min(layer.first_held, length);
  upload_lengths(length);
}

Work KvCache::work_of_reader(const Op& op) const {
  std::vector lengths(shape_.batch, static_cast<int32_t>(length_));
  auto attention = std::get<AttentionParams>(op);
  attention.kv_lens.data = lengths.data();
  attention.kv_starts.data = const_cast<int32_t*>(leading_pads_.data());
  return work_of(attention);
}

}  // namespace plumbline
