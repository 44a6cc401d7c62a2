// A decoder's config as the suites' axes, and as `bench list` shows it.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "harness/models/blocks/decoder.h"

namespace plumbline {

std::vector<std::string> model_axes() {
  std::vector<std::string> axes = {
      "family",       "heads",  "kv_heads", "head_dim", "hidden",
      "intermediate", "window", "experts",  "top_k",    "expert_intermediate",
      "k_is_v"};
  for (const auto& [axis, help] : family_axes()) axes.push_back(axis);
  return axes;
}

std::vector<Geometry> DecoderConfig::layer_shapes() const {
  std::vector<Geometry> shapes;
  for (const LayerConfig& layer : layers) {
    Geometry shape = {{"family", family},           {"heads", heads},
                      {"kv_heads", layer.kv_heads}, {"head_dim", layer.head_dim},
                      {"hidden", hidden},           {"intermediate", layer.intermediate}};
    if (layer.window > 0) shape["window"] = layer.window;
    if (layer.k_is_v) shape["k_is_v"] = 1;
    if (layer.experts) {
      shape.insert({{"experts", experts.count},
                    {"top_k", experts.top_k},
                    {"expert_intermediate", experts.intermediate}});
    }
    shape.insert(layer.sizes.begin(), layer.sizes.end());
    shapes.push_back(shape);
  }
  return shapes;
}

std::string DecoderConfig::summary() const {
  return fmt::format("{}: hidden {}, {} heads, vocabulary {}", family, hidden, heads, vocab);
}

std::vector<std::vector<std::string>> DecoderConfig::layer_table() const {
  std::vector<std::vector<std::string>> rows = {
      {"layer", "kv_heads", "head_dim", "window", "RoPE theta", "intermediate", ""}};
  for (const LayerConfig& layer : layers) {
    std::vector<std::string> notes;
    if (layer.experts)
      notes.push_back(fmt::format("{} of {} experts", experts.top_k, experts.count));
    if (layer.kv_layer) {
      notes.push_back(assistant() != nullptr ? "K and V of its target"
                                             : fmt::format("K and V of layer {}", *layer.kv_layer));
    }
    if (layer.k_is_v && !layer.kv_layer) notes.emplace_back("V from K's projection");
    for (const auto& [axis, size] : layer.sizes) notes.push_back(fmt::format("{} {}", axis, size));
    rows.push_back({std::to_string(rows.size() - 1), std::to_string(layer.kv_heads),
                    std::to_string(layer.head_dim),
                    layer.window > 0 ? std::to_string(layer.window) : "full",
                    fmt::format("{:.9g}", layer.rope.theta), std::to_string(layer.intermediate),
                    fmt::format("{}", fmt::join(notes, ", "))});
  }
  return rows;
}

nlohmann::ordered_json DecoderConfig::json() const {
  using Json = nlohmann::ordered_json;
  Json json = {{"family", family}, {"hidden", hidden},     {"heads", heads},
               {"vocab", vocab},   {"norm_eps", norm_eps}, {"tied_embeddings", tied_embeddings}};
  for (const LayerConfig& layer : layers) {
    json["layers"].push_back({{"kv_heads", layer.kv_heads},
                              {"head_dim", layer.head_dim},
                              {"intermediate", layer.intermediate},
                              {"window", layer.window},
                              {"experts", layer.experts ? experts.count : 0},
                              {"top_k", layer.experts ? experts.top_k : 0},
                              {"kv_layer", layer.kv_layer ? Json(*layer.kv_layer) : Json()},
                              {"rope_amplitude", layer.rope.amplitude()},
                              {"inv_freq", layer.rope.inv_freq(layer.rotated_dim())}});
    json["layers"].back().update(Json(layer.sizes));
  }
  return json;
}

}  // namespace plumbline
