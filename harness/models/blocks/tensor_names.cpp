// Tensors have the paths of Hugging Face's modules.

#include "harness/io/tensor_names.h"

#include <algorithm>
#include <sstream>

#include "harness/models/blocks/decoder.h"

namespace plumbline {
namespace {

constexpr std::string_view kLayersPrefix = "model.layers.";

// As a Family's tensor_order.
constexpr const char* kSharedOrder =
    "model.embed_tokens.unscaled model.embed_tokens #.input_layernorm #.self_attn.q_proj "
    "#.self_attn.k_proj #.self_attn.v_proj #.self_attn.q_norm #.self_attn.k_norm "
    "#.self_attn.v_norm #.self_attn.q_rope #.self_attn.k_rope #.self_attn.sdpa #.self_attn.o_proj "
    "#.post_attention_layernorm #.attention_residual #.mlp.gate_proj #.mlp.up_proj #.mlp.gated "
    "#.mlp.router_logits #.mlp.router_choices #.mlp.router_weights #.mlp.experts #.mlp.down_proj "
    "#.mlp # model.norm lm_head logits";

std::vector<std::string> order_of_all_families() {
  std::stringstream names;
  names << kSharedOrder;
  for (const Family& family : families()) names << ' ' << family.tensor_order;
  std::vector<std::string> order;
  auto next = order.end();
  for (std::string name; names >> name; ++next) {
    const auto known = std::ranges::find(order, name);
    next = known != order.end() ? known : order.insert(next, name);
  }
  return order;
}

}  // namespace

std::optional<LayerPath> layer_path(const std::string& name) {
  if (!name.starts_with(kLayersPrefix)) return std::nullopt;
  const size_t end = std::min(name.find('.', kLayersPrefix.size()), name.size());
  return LayerPath{std::atoll(name.c_str() + kLayersPrefix.size()), name.substr(0, end),
                   name.substr(end)};
}

std::string layer_output(int64_t layer) {
  return std::string(kLayersPrefix) + std::to_string(layer);
}

std::string outer_module(const std::string& name) {
  if (layer_path(name)) return outer_module(kLastNorm);
  const size_t first = name.starts_with("model.") ? name.find('.') + 1 : 0;
  return name.substr(first, name.find('.', first) - first);
}

size_t place_in_model(const std::string& name) {
  static const std::vector<std::string> kOrder = order_of_all_families();
  const std::optional<LayerPath> path = layer_path(name);
  const auto found = std::ranges::find(kOrder, path ? "#" + path->rest : name);
  return found != kOrder.end() ? found - kOrder.begin() : SIZE_MAX;
}

bool is_model_tensor(const std::string& name) {
  return name == kHead || name == kEmbedding || name == kLastNorm ||
         (layer_path(name) && place_in_model(name) != SIZE_MAX);
}

bool is_given_input(const std::string& name) { return name == kGivenEmbeddings; }
bool is_model_input(const std::string& name) { return name == kEmbedding || is_given_input(name); }

std::string text_model_name(const std::string& name) {
  constexpr std::string_view kUnderPeft = "base_model.model.";
  if (name.starts_with(kUnderPeft)) return text_model_name(name.substr(kUnderPeft.size()));
  for (const std::string_view prefix : {"model.language_model.", "language_model.model."}) {
    if (name.starts_with(prefix)) return "model." + name.substr(prefix.size());
  }
  return name;
}

bool holds_choices(const std::string& name) { return name.ends_with("router_choices"); }
bool follows_choices(const std::string& name) { return name.ends_with("router_weights"); }
std::string_view chosen_things() { return "experts"; }

}  // namespace plumbline
