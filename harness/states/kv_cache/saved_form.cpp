// Between a KvCache on its device and a SavedState on the host.

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/input_error.h"
#include "harness/graph/weights.h"
#include "harness/states/kv_cache/kv_cache.h"

namespace plumbline {
namespace {

// Calls use(name, view) for each of a layer's tensors.
void for_each_cached(int number, const KvCache::Layer& layer, const auto& use) {
  for (const auto& [name, view] : {std::pair{"keys", layer.keys},
                                   {"values", layer.values},
                                   {"key_scales", layer.key_scales},
                                   {"value_scales", layer.value_scales}}) {
    if (view) use(fmt::format("{}.{}", number, name), view);
  }
}

int64_t kept_slots(const KvCache::Layer& layer, int64_t length) {
  return layer.window > 0 ? std::min(layer.window, length) : length;
}

// Calls copy(cached, saved, bytes) for each unbroken run of the saved slots, which end at `length`.
void for_each_saved_run(const KvCache::Layer& layer, int64_t batch, const TensorView& cached,
                        const TensorView& saved, int64_t length, const auto& copy) {
  const auto [pages, held, heads, width] = cached.shape;
  const int64_t kept = saved.shape[2];
  for (int64_t b = 0; b < batch; ++b) {
    for (int64_t head = 0; head < heads; ++head) {
      for (int64_t done = 0; done < kept;) {
        const int64_t slot = length - kept + done;
        const int64_t place = slot % held;
        const int64_t count = std::min(kept - done, held - place);
        copy(cached.bytes_at(((layer.page_of(b, slot) * heads + head) * held + place) * width),
             saved.bytes_at(((b % saved.shape[0] * heads + head) * kept + done) * width),
             count * width * size_of(cached.dtype));
        done += count;
      }
    }
  }
}

}  // namespace

SavedState prefix_state(const Graph& graph, const std::map<ValueId, TensorView>& values,
                        int64_t batch, std::vector<uint8_t> real) {
  const int64_t slots = std::ssize(real) / batch;
  SavedState state{slots, std::move(real)};
  for (const Node& node : graph.nodes) {
    if (!node.prefix) continue;
    const auto by_head = [&](ValueId id) {
      return values.at(id).split(1, node.input("k").heads).split(0, batch).transposed(1, 2);
    };
    for_each_cached(node.layer, {by_head((*node.prefix)[0]), by_head((*node.prefix)[1])},
                    [&](const std::string& name, const TensorView& view) {
                      state.tensors[name] = copy_as(view.dtype, view, state.storage);
                    });
  }
  return state;
}

SavedState KvCache::save() const {
  device_->synchronize();
  SavedState state{length_, std::vector<uint8_t>(shape_.batch * length_, 1)};
  for (int64_t b = 0; b < shape_.batch && length_ > 0; ++b) {
    uint8_t* real = &state.real[b * length_];
    std::fill_n(real, leading_pads_[b], 0);
    if (real_) device_->download(real, real_.bytes_at(b * real_.width()), length_);
  }
  for (const auto& entry : layers_) {
    const Layer& layer = entry.second;
    const int64_t kept = std::min(kept_slots(layer, length_), length_ - layer.first_held);
    for_each_cached(entry.first, layer, [&](const std::string& name, const TensorView& cached) {
      const TensorView saved = state.tensors[name] = state.storage.allocate(
          cached.dtype, {shape_.batch, cached.shape[2], kept, cached.width()});
      for_each_saved_run(
          layer, shape_.batch, cached, saved, length_,
          [&](const void* from, void* to, int64_t bytes) { device_->download(to, from, bytes); });
    });
  }
  return state;
}

void KvCache::require_fit(const SavedState& state) const {
  const int64_t length = state.length;
  if (length < 0 || length > shape_.capacity) {
    throw InputError(fmt::format("the saved cache has {} tokens, and this one holds {}", length,
                                 shape_.capacity));
  }
  const int64_t batch = std::ssize(state.real) == shape_.batch * length ? shape_.batch : 1;
  if (std::ssize(state.real) != batch * length) {
    throw InputError(fmt::format("the saved cache has neither 1 nor {} sequences", shape_.batch));
  }
  for (int64_t b = 0; b < batch; ++b) {
    if (!can_pad(std::span(state.real).subspan(b * length, length), true))
      throw InputError("the saved cache has padding that this one was not made for");
  }

  size_t tensors = 0;
  for (const auto& entry : layers_) {
    const Layer& layer = entry.second;
    int64_t kept = kept_slots(layer, length);
    // The next token needs one slot less than a window, which is all that a rewound ring may have.
    const auto keys = state.tensors.find(fmt::format("{}.keys", entry.first));
    if (kept == layer.window && keys != state.tensors.end() && keys->second.shape[2] == kept - 1)
      --kept;
    for_each_cached(entry.first, layer, [&](const std::string& name, const TensorView& cached) {
      const auto found = state.tensors.find(name);
      const TensorView saved = found != state.tensors.end() ? found->second : TensorView{};
      const TensorView due =
          TensorView::dense(nullptr, cached.dtype, {batch, cached.shape[2], kept, cached.width()});
      if (saved.dtype != due.dtype || saved.shape != due.shape || saved.strides != due.strides) {
        throw InputError(fmt::format("the saved cache's {} is {}, not {}", name, describe(saved),
                                     describe(due)));
      }
      ++tensors;
    });
  }
  if (tensors != state.tensors.size()) {
    throw InputError(fmt::format("the saved cache has {} tensors, and this one {}",
                                 state.tensors.size(), tensors));
  }
}

void KvCache::restore(const SavedState& state) {
  require_fit(state);
  std::vector<uint8_t> real(shape_.batch * state.length);
  for (size_t i = 0; i < real.size(); ++i) real[i] = state.real[i % state.real.size()];
  rewind(0);
  extend(state.length, real);
  for (auto& entry : layers_) {
    Layer& layer = entry.second;
    for_each_cached(entry.first, layer, [&](const std::string& name, const TensorView& cached) {
      const TensorView& saved = state.tensors.at(name);
      layer.first_held = length_ - saved.shape[2];
      // Kernels may read slots that a window hides, so those must be finite.
      if (layer.first_held > 0) {
        const std::vector<std::byte> zeros(cached.span_bytes() / cached.shape[0]);
        for (int64_t page = 0; page < cached.shape[0]; ++page)
          device_->upload(cached.bytes_at(page * cached.strides[0]), zeros.data(),
                          std::ssize(zeros));
      }
      for_each_saved_run(
          layer, shape_.batch, cached, saved, length_,
          [&](void* to, const void* from, int64_t bytes) { device_->upload(to, from, bytes); });
    });
  }
}

}  // namespace plumbline
