#include "harness/states/kv_cache/kv_cache.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <stdexcept>

#include "harness/base/input_error.h"
#include "harness/ops/cache_append/cache_format.h"

namespace plumbline {
namespace {

int64_t count_leading_pads(std::span<const uint8_t> real) {
  return std::ranges::find_if(real, [](uint8_t flag) { return flag != 0; }) - real.begin();
}

}  // namespace

KvCache::KvCache(Device* device, const Graph& graph, DType dtype, const StateShape& shape)
    : State(shape), device_(device), leading_pads_(shape.batch) {
  std::map<int, const Node*> readers;
  for (const Node& node : graph.nodes) {
    if (!node.reads_earlier_keys()) continue;
    const int number = node.kv_layer.value_or(node.layer);
    const int64_t window =
        node.is<AttentionParams>() ? std::get<AttentionParams>(node.op).window : 0;
    if (node.sight) real_on_host_.resize(shape.batch * shape.capacity);
    const bool first = readers.emplace(number, &node).second;
    int64_t& widest = layers_[number].window;
    widest = first || (widest > 0 && window > 0) ? std::max(widest, window) : 0;
  }
  most_slots_ = shape.capacity;
  for (const auto& [number, node] : readers) {
    const Binding& k = node->input("k");
    allocate_layer(layers_[number], dtype, k.heads, graph.features(k) / k.heads,
                   node->has_input("v"));
    most_slots_ = std::max(most_slots_, layers_[number].slots());
  }
  offsets_ = allocate(DType::i32, {shape.batch});
  lengths_ = allocate(DType::i32, {shape.batch});
  if (shape.padding == Padding::left) starts_ = allocate(DType::i32, {shape.batch});
  if (shape.padding == Padding::anywhere)
    real_ = allocate(DType::boolean, {shape.batch, most_slots_});
}

void KvCache::allocate_layer(Layer& layer, DType dtype, int64_t heads, int64_t dim,
                             bool has_values) {
  if (!has_values && (shape_.codes || shape_.rotated))
    throw InputError(
        "a cache of latents is kept in the model's dtype, and is neither quantised nor rotated");
  const int64_t ring = std::min(layer.window, shape_.capacity) + shape_.longest_step - 1;
  layer.is_ring = layer.window > 0 && shape_.longest_step > 0 && ring < shape_.capacity;
  const bool paged = !layer.is_ring && shape_.page_size > 0;
  const int64_t rows = layer.is_ring ? ring : paged ? shape_.page_size : shape_.capacity;
  const int64_t entries = layer.is_ring || paged ? (shape_.capacity + rows - 1) / rows : 1;
  const auto cached = [&](DType element, int64_t width) {
    const TensorView view =
        allocate(element, {shape_.batch * (paged ? entries : 1), heads, rows, width});
    bytes_ += view.span_bytes();
    return view.transposed(1, 2);
  };
  layer.keys = cached(shape_.codes.value_or(dtype), dim);
  if (has_values) layer.values = cached(layer.keys.dtype, dim);
  if (shape_.codes) {
    layer.key_scales = cached(DType::f32, usual_scale_count(layer.keys.dtype, dim));
    layer.value_scales = cached(DType::f32, layer.key_scales.width());
  }
  if (!layer.is_ring && !paged) return;
  layer.page_table = allocate(DType::i32, {shape_.batch, entries});
  if (device_ == nullptr) return;
  std::vector<int32_t> pages(layer.page_table.elements());
  for (int64_t i = 0; i < std::ssize(pages); ++i)
    pages[i] = static_cast<int32_t>(layer.page_of(i / entries, i % entries * rows));
  device_->upload(layer.page_table.data, pages.data(), layer.page_table.span_bytes());
}

TensorView KvCache::allocate(DType dtype, const std::vector<int64_t>& shape) {
  TensorView view = TensorView::dense(nullptr, dtype, shape);
  if (device_ != nullptr)
    view.data = memory_.emplace_back(device_->allocate(view.span_bytes())).get();
  return view;
}

TensorView KvCache::mask_for(const Sight& sight, int64_t tokens) const {
  if (!sight.needs_mask(tokens, shape_.capacity - shape_.prefix)) return {};
  TensorView mask = TensorView::dense(nullptr, DType::boolean, {shape_.batch, tokens, most_slots_});
  if (device_ == nullptr) return mask;
  DeviceMemory& memory = masks_[{tokens, sight}];
  if (!memory) memory = device_->allocate(mask.span_bytes());
  mask.data = memory.get();
  return mask;
}

std::string KvCache::description() const {
  if (layers_.empty()) return "empty";
  std::set<int64_t> sizes;
  int rings = 0;
  bool slides = false;
  for (const auto& [number, layer] : layers_) {
    slides = slides || (layer.window > 0 && layer.window < shape_.capacity);
    if (!layer.is_ring) continue;
    sizes.insert(layer.keys.shape[1]);
    ++rings;
  }
  const Layer& first = layers_.begin()->second;
  const std::string format =
      fmt::format("{}{}{}{}", name_of(first.keys.dtype), shape_.rotated ? " rotated" : "",
                  first.values ? "" : " latents",
                  shape_.page_size > 0 ? fmt::format(" in pages of {}", shape_.page_size) : "");
  if (rings == 0)
    return format + (slides ? ", full length in sliding layers too" : ", full length");
  return fmt::format("{}, rings of {} slots in {} of {} layers", format, fmt::join(sizes, " or "),
                     rings, layers_.size());
}

bool KvCache::can_pad(std::span<const uint8_t> real, bool only_pads_before) const {
  return real_ || std::ranges::count(real, 0) ==
                      (starts_ && only_pads_before ? count_leading_pads(real) : 0);
}

void KvCache::claim(int64_t tokens, std::span<const uint8_t> real,
                    std::span<const uint8_t> blocks) {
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
  const StepSlots step{shape_.batch,  length_ - tokens, tokens,
                       shape_.prefix, real_on_host_,    blocks};
  for (const auto& [use, memory] : masks_) {
    if (use.first != tokens) continue;
    HostTensors storage;
    const TensorView mask = use.second.mask(step, most_slots_, storage);
    device_->upload(memory.get(), mask.data, mask.span_bytes());
  }
}

void KvCache::extend(int64_t tokens, std::span<const uint8_t> real) {
  for (int64_t b = 0; b < shape_.batch && tokens > 0; ++b) {
    const auto own = real.subspan(b * tokens, tokens);
    if (starts_ && leading_pads_[b] == length_)
      leading_pads_[b] += static_cast<int32_t>(count_leading_pads(own));
    if (real_) device_->upload(real_.bytes_at(b * real_.width() + length_), own.data(), tokens);
    if (!real_on_host_.empty())
      std::ranges::copy(own, &real_on_host_[b * shape_.capacity + length_]);
  }
  length_ += tokens;
  for (auto& [number, layer] : layers_) {
    if (layer.is_ring) layer.first_held = std::max(layer.first_held, length_ - layer.keys.shape[1]);
  }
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
  Op on_host = op;
  operand(on_host, "kv_lens").data = lengths.data();
  operand(on_host, "kv_starts").data = const_cast<int32_t*>(leading_pads_.data());
  return work_of(on_host);
}

}  // namespace plumbline
